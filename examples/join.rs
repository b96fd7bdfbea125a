//! Joins orders to their customers, in both of the usual ways.
//!
//! Customers (`id<TAB>name<TAB>country code`) and orders (`customer id<TAB>item`) are large, so they meet
//! in the reducer, where a secondary sort brings each customer before their orders. Countries
//! (`code<TAB>name`) are few, so each task reads them from a side file.
//!
//! ```sh
//! cargo build --release --example join
//! ryarn mr exec target/release/examples/join examples/data/{customers,orders,countries}.tsv joined
//! ```

use std::collections::HashMap;
use std::process::ExitCode;

use ryarn_mapreduce::*;

/// Variants sort in the order in which they are written.
#[derive(Datum)]
enum Row<'a> {
    Customer { name: &'a str, country: &'a str },
    Order { item: &'a str },
}

struct Rows;

impl Mapper for Rows {
    type Key<'a> = u64;
    type Value<'a> = Row<'a>;
    const SORT_VALUES: bool = true;

    fn map(&mut self, line: Record, out: &mut impl Emit<Self>) -> Result<()> {
        if line.bytes().is_empty() {
            return Ok(());
        }
        let mut fields = line.text()?.split('\t');
        let mut field =
            || fields.next().context("a field is missing; separate them with tabs").map_err(permanent);
        let customer = field()?.parse().context("the customer's id is not a number").map_err(permanent)?;
        let row = match line.input() {
            0 => Row::Customer { name: field()?, country: field()? },
            _ => Row::Order { item: field()? },
        };
        out.emit(customer, row)
    }
}

struct Join {
    countries: HashMap<String, String>,
    orphans: Counter,
}

impl Join {
    fn new(task: &Task) -> Result<Self> {
        let table = std::fs::read_to_string(task.side_file("countries")?)?;
        let pairs = table.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split_once('\t'));
        let countries = pairs.map(|(code, name)| (code.into(), name.into())).collect();
        Ok(Self { countries, orphans: task.counter("Join", "Orders without a customer") })
    }
}

impl Reducer<Rows> for Join {
    fn reduce(&mut self, id: u64, rows: &mut Values<Rows>, out: &mut Output) -> Result<()> {
        let mut customer = None;
        while let Some(row) = rows.next()? {
            match (row, &customer) {
                (Row::Customer { name, country }, _) => {
                    let country = self.countries.get(country).map_or(country, String::as_str);
                    customer = Some((name.to_owned(), country.to_owned()));
                }
                (Row::Order { item }, Some(customer)) => out.write(Text((id, customer, item)))?,
                (Row::Order { .. }, None) => self.orphans.add(1),
            }
        }
        Ok(())
    }
}

fn main() -> ExitCode {
    ryarn_mapreduce::main([Job::map("join", |_| Ok(Rows)).reduce(Join::new)], |driver| {
        let [customers, orders, countries, output] = driver.arguments() else {
            bail!("give CUSTOMERS ORDERS COUNTRIES OUT")
        };
        let request = Request::files([customers, orders]).side_file("countries", countries);
        driver.run("join", request, output.clone()).map(drop)
    })
}
