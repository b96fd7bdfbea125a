//! Floating-point numbers in Java's text form.

use std::fmt::{Debug, LowerExp};
use std::str::FromStr;

/// As `Double.toString` and `Float.toString` write them.
pub(super) fn format_float<F: Copy + Debug + LowerExp + FromStr + PartialEq + Into<f64>>(
    number: F,
) -> String {
    let size = number.into().abs();
    if size.is_infinite() {
        return format!("{number:?}").replace("inf", "Infinity");
    }
    let is_plain = size.is_nan() || size == 0.0 || (1e-3..1e7).contains(&size);
    let shortest = if is_plain { format!("{number:?}") } else { format!("{number:e}") };
    let places = shortest.split(['.', 'e']).nth(1).filter(|_| shortest.contains('.')).map_or(1, str::len);
    // Between two shortest forms that are equally near, Java takes the even one.
    let even = if is_plain { format!("{number:.places$?}") } else { format!("{number:.places$e}") };
    if even.parse().is_ok_and(|read: F| read == number) { even } else { shortest }.replace('e', "E")
}

/// As `Double.parseDouble` reads them.
pub(super) fn parse_double(text: &str) -> Option<f64> {
    let text = text.trim();
    text.parse().or_else(|_| text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text).parse()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_are_written_as_java_writes_them() {
        let texts = ["3.0", "-0.0", "0.001", "9.5E-4", "9999999.5", "1.0E7", "-1.25E300", "NaN", "-Infinity"];
        texts.into_iter().for_each(|text| assert_eq!(format_float(parse_double(text).unwrap()), text));
        assert_eq!(format_float(94808.0 + 13.0 / 4096.0), "94808.00317382812");
        assert_eq!(format_float(0.1f32), "0.1");
    }
}
