//! Reading Streaming's command line into settings.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::keys::{self, *};
use super::process::{COMMAND_VARIABLE, LONGEST_VARIABLE};
use super::shipping::Shipped;
use crate::Settings;
use crate::client::JobOptions;
use crate::settings::{QUEUE, REDUCES};

pub(super) const USAGE: &str = include_str!("usage.txt");

const SWITCHES: [&str; 9] =
    ["lazyOutput", "background", "detach", "verbose", "debug", "info", "help", "h", "?"];
/// These take all the words up to the next flag.
const LISTS: [&str; 4] = ["input", "file", "cacheFile", "cacheArchive"];
const WITHOUT_EFFECT: [&str; 5] = ["libjars", "jt", "tokenCacheFile", "mapdebug", "reducedebug"];
const OTHERS: [&str; 24] = [
    "D",
    "conf",
    "fs",
    "files",
    "archives",
    "output",
    "mapper",
    "combiner",
    "reducer",
    "numReduceTasks",
    "jobconf",
    "dfs",
    "additionalconfspec",
    "inputformat",
    "outputformat",
    "partitioner",
    "inputreader",
    "io",
    "cmdenv",
    "queue",
    "reducers",
    "key",
    "rerun",
    "debugger",
];

/// What a command line asks for.
pub(super) struct Arguments {
    pub inputs: Vec<String>,
    pub output: String,
    pub settings: Settings,
    pub shipped: Vec<Shipped>,
    /// Those that are not among the settings.
    pub options: JobOptions,
    pub is_verbose: bool,
    pub warnings: Vec<String>,
}

/// Each flag's values, in order.
struct Flags(BTreeMap<&'static str, Vec<String>>);

impl Flags {
    fn read(words: Vec<OsString>) -> Result<Self> {
        let text = |word: OsString| word.into_string().map_err(|word| anyhow!("{word:?} is not UTF-8"));
        let mut words = words.into_iter().map(text).collect::<Result<Vec<_>>>()?.into_iter().peekable();
        words.next_if_eq("streamjob");
        let mut flags = BTreeMap::<_, Vec<_>>::new();
        while let Some(word) = words.next() {
            let (name, attached) =
                match (word.strip_prefix("--"), word.strip_prefix("-D"), word.strip_prefix('-')) {
                    (Some(long), ..) => {
                        long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)))
                    }
                    (_, Some(setting), _) => ("D", Some(setting).filter(|setting| !setting.is_empty())),
                    (.., Some(name)) => (name, None),
                    _ if flags.is_empty() && word.ends_with("tb") => {
                        bail!("ryarn lacks typed bytes, and so {word}")
                    }
                    _ => bail!(
                        "{word:?} follows no flag that takes it; put a command of several words in quotes"
                    ),
                };
            let values = flags.entry(known_flag(name, &word)?).or_default();
            if !SWITCHES.contains(&name) {
                let first = attached.map(String::from).or_else(|| words.next());
                values.push(unquoted(first.with_context(|| format!("{word} needs a value"))?));
            }
            while let Some(more) = words.next_if(|word| LISTS.contains(&name) && !word.starts_with('-')) {
                values.push(unquoted(more));
            }
        }
        Ok(Self(flags))
    }

    fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.get(name).into_iter().flatten().map(String::as_str)
    }

    /// As in Hadoop, the first of a repeated flag counts.
    fn first(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    /// One of ryarn's own options. As for its other jobs, the last counts.
    fn own<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: &str| text.parse().map_err(|cause| anyhow!("--{name} {text:?}: {cause}"));
        self.all(name).last().map(parse).transpose()
    }
}

fn known_flag(name: &str, word: &str) -> Result<&'static str> {
    let known = || SWITCHES.into_iter().chain(LISTS).chain(WITHOUT_EFFECT).chain(OTHERS);
    ensure!(name != "config", "put --config before `mr`");
    known().find(|known| *known == name).with_context(|| {
        let distance = |known: &str| strsim::damerau_levenshtein(&known.to_lowercase(), &name.to_lowercase());
        match known()
            .filter(|known| known.len() > 3 && distance(known) <= 2)
            .min_by_key(|known| distance(known))
        {
            Some(nearest) => format!("there is no flag {word}; did you mean -{nearest}?"),
            None => format!("there is no flag {word}; -help lists them"),
        }
    })
}

/// Hadoop's parser takes one pair of double quotes off a value.
fn unquoted(value: String) -> String {
    let inner = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inner.filter(|inner| !inner.contains('"')).map_or_else(|| value.clone(), String::from)
}

impl Arguments {
    /// `site` holds defaults. `None` is a request for help.
    pub fn read(words: Vec<OsString>, site: Vec<(String, String)>) -> Result<Option<Self>> {
        let flags = Flags::read(words)?;
        if ["help", "info", "h", "?"].iter().any(|name| flags.has(name)) {
            return Ok(None);
        }
        let inputs: Vec<_> = flags.all("input").flat_map(split_paths).map(String::from).collect();
        ensure!(!inputs.is_empty(), "give -input and -output; -help lists the flags");
        let output = flags.first("output").context("give -output, a folder to create")?.into();
        let mut warnings = Vec::new();
        let ignored = WITHOUT_EFFECT.into_iter().filter(|name| flags.has(name));
        warnings.extend(ignored.map(|name| format!("-{name} has no effect in ryarn")));
        let mut settings = general_settings(&flags, site, &mut warnings)?;
        let shipped = shipped_files(&flags, &settings)?;
        add_job_flags(&flags, &shipped, &mut settings)?;
        for (options, class, remedy) in [
            (COMPARATOR_OPTIONS, COMPARATOR, format!("-D {COMPARATOR}=KeyFieldBasedComparator")),
            (PARTITIONER_OPTIONS, PARTITIONER, "-partitioner KeyFieldBasedPartitioner".into()),
        ] {
            if settings.text(options).is_some() && settings.text(class).is_none() {
                warnings.push(format!("as in Hadoop, {options} has no effect without {remedy}"));
            }
        }
        let options = JobOptions {
            detach: flags.has("background") || flags.has("detach"),
            key: flags.own("key")?,
            rerun: flags.own("rerun")?,
            debugger: flags.own("debugger")?,
            ..JobOptions::default()
        };
        Ok(Some(Self {
            inputs,
            output,
            settings,
            shipped,
            options,
            is_verbose: flags.has("verbose"),
            warnings,
        }))
    }
}

/// From the weakest source to the strongest.
fn general_settings(
    flags: &Flags,
    site: Vec<(String, String)>,
    warnings: &mut Vec<String>,
) -> Result<Settings> {
    let mut settings = Settings::default();
    let mut set = |key: &str, value: &str| keys::set(&mut settings, key, value);
    site.iter().for_each(|(key, value)| set(key, value));
    for file in flags.all("conf").chain(flags.all("additionalconfspec")) {
        ryarn_storage::read_configuration(&ryarn_storage::locate(file)?)?
            .iter()
            .for_each(|(key, value)| set(key, value));
    }
    flags
        .first("dfs")
        .or(flags.first("fs"))
        .into_iter()
        .for_each(|url| set(DEFAULT_FS, if url == "local" { "file:///" } else { url }));
    for pair in flags.all("D").chain(flags.all("jobconf")) {
        match pair.split_once('=') {
            Some((key, value)) => set(key.trim(), value),
            None => warnings.push(format!("-D {pair} has no `=`, so as in Hadoop it has no effect")),
        }
    }
    Ok(settings)
}

/// Each once, however often it is named.
fn shipped_files(flags: &Flags, settings: &Settings) -> Result<Vec<Shipped>> {
    let by_flag = ["files", "file", "cacheFile", "archives", "cacheArchive"];
    let by_flag = by_flag.into_iter().flat_map(|flag| flags.all(flag).map(move |value| (flag, value)));
    let by_setting = [("cacheFile", CACHE_FILES), ("cacheArchive", CACHE_ARCHIVES)];
    let by_setting =
        by_setting.into_iter().filter_map(|(flag, key)| Some((flag, settings.text(key)?.trim())));
    let mut all = Vec::new();
    for (flag, value) in by_flag.chain(by_setting) {
        for file in Shipped::read(flag, value)? {
            if !all.contains(&file) {
                all.push(file);
            }
        }
    }
    Ok(all)
}

fn add_job_flags(flags: &Flags, shipped: &[Shipped], settings: &mut Settings) -> Result<()> {
    let plain = [
        ("inputformat", INPUT_FORMAT),
        ("outputformat", OUTPUT_FORMAT),
        ("partitioner", PARTITIONER),
        ("queue", QUEUE),
        ("reducers", REDUCES),
        ("numReduceTasks", REDUCES),
        ("io", "stream.map.input"),
        ("io", "stream.map.output"),
        ("io", "stream.reduce.input"),
        ("io", "stream.reduce.output"),
    ];
    for (flag, key) in plain {
        flags.first(flag).into_iter().for_each(|value| settings.set(key, value));
    }
    if let Some(reader) = flags.first("inputreader").and_then(|spec| spec.split(',').next()) {
        bail!(
            "ryarn runs no Java, so it lacks the record reader {reader}; try -D textinputformat.record.delimiter"
        );
    }
    if flags.has("lazyOutput") {
        let format =
            settings.text(OUTPUT_FORMAT).unwrap_or("org.apache.hadoop.mapred.TextOutputFormat").to_owned();
        settings.set(LAZY_OUTPUT, format);
    }
    for variable in flags.all("cmdenv") {
        let (name, value) = variable
            .split_once('=')
            .filter(|(name, _)| !name.is_empty())
            .with_context(|| format!("-cmdenv {variable}: write it as NAME=VALUE"))?;
        ensure!(variable.len() <= LONGEST_VARIABLE, "-cmdenv {name} is over 128 KiB; ship it as a file");
        settings.set(&format!("{COMMAND_VARIABLE}{name}"), format!("={value}"));
    }

    let roles = [
        ("mapper", MAPPER, MAPPER_CLASS),
        ("combiner", COMBINER, COMBINER_CLASS),
        ("reducer", REDUCER, REDUCER_CLASS),
    ];
    for (flag, command_key, class_key) in roles {
        match flags.first(flag) {
            None => {}
            Some("NONE") if flag == "reducer" => settings.set(REDUCES, 0),
            Some(text) if flag == "reducer" && text.eq_ignore_ascii_case("aggregate") => {
                settings.set(REDUCER_CLASS, "org.apache.hadoop.mapred.lib.aggregate.ValueAggregatorReducer");
                settings
                    .set(COMBINER_CLASS, "org.apache.hadoop.mapred.lib.aggregate.ValueAggregatorCombiner");
                settings.unset(COMBINER);
            }
            Some(text)
                if is_class(text, flags.has("libjars")) && !shipped.iter().any(|file| file.name == text) =>
            {
                settings.set(class_key, text);
            }
            Some(text) => settings.set(command_key, with_shipped_program(text, shipped)),
        }
    }
    Ok(())
}

/// Whether a mapper or reducer is written as Java's classes are. One without a package needs a jar to be in.
fn is_class(text: &str, has_jars: bool) -> bool {
    let (package, name) = text.rsplit_once('.').unwrap_or(("", text));
    text.chars().all(|character| character.is_alphanumeric() || "._$".contains(character))
        && name.starts_with(char::is_uppercase)
        && (name.contains(char::is_lowercase) && !package.is_empty() || package.is_empty() && has_jars)
}

/// A program that is named by its path on the client has the shipped file's name in a task.
fn with_shipped_program(command: &str, shipped: &[Shipped]) -> String {
    let program = command.split(' ').next().unwrap_or_default();
    let path = Path::new(program).canonicalize().ok().filter(|_| program.contains('/'));
    let is_it = |file: &&Shipped| path.is_some() && Path::new(&file.location).canonicalize().ok() == path;
    match shipped.iter().find(is_it) {
        Some(file) => format!("./{}{}", file.name, &command[program.len()..]),
        None => command.into(),
    }
}

/// Cuts at commas, but not at those within a glob's braces.
fn split_paths(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0u32;
    let is_between_paths = move |character| {
        depth = (depth + u32::from(character == '{')).saturating_sub(u32::from(character == '}'));
        character == ',' && depth == 0
    };
    list.split(is_between_paths).filter(|path| !path.is_empty())
}

#[cfg(test)]
mod tests {
    use super::super::spec::Spec;
    use super::*;
    use crate::settings::JOB_NAME;

    fn read(line: &str) -> Result<Arguments> {
        let words = format!("-input|in|-output|out|{line}").split('|').map(OsString::from).collect();
        let site =
            [(JOB_NAME, "site"), ("mapred.reduce.tasks", "9")].map(|(key, value)| (key.into(), value.into()));
        let arguments = Arguments::read(words, site.into())?.context("help")?;
        Spec::new(&arguments.settings, 1).map(|_| arguments)
    }

    #[test]
    fn flags_beat_settings_and_settings_beat_the_site() {
        let reducers = |line| read(line).unwrap().settings.text(REDUCES).unwrap().to_owned();
        assert_eq!(reducers("-verbose"), "9");
        assert_eq!(reducers("-jobconf|mapred.reduce.tasks=3|-Dmapreduce.job.reduces=2"), "3");
        assert_eq!(reducers("-numReduceTasks|4|-D|mapred.reduce.tasks=2"), "4");
        assert_eq!(reducers("--reducers=4|-reducer|NONE"), "0");
    }

    #[test]
    fn inputs_are_listed_in_every_way() {
        assert_eq!(read("-input|a,b/{c,d}|e|-input|f").unwrap().inputs, ["in", "a", "b/{c,d}", "e", "f"]);
    }

    #[test]
    fn scripts_are_not_taken_for_classes() {
        for mapper in ["map.R", "my.map.py", "Rscript", "./Map.Sh", "python3 a.Map"] {
            assert_eq!(read(&format!("-mapper|{mapper}")).unwrap().settings.text(MAPPER), Some(mapper));
        }
    }

    #[test]
    fn what_ryarn_lacks_is_refused_by_name() {
        let cases = [
            ("-mapper|com.example.Tokens", "com.example.Tokens"),
            ("-libjars|a.jar|-reducer|Sum", "Sum"),
            ("-combiner|org.apache.hadoop.mapred.lib.LongSumReducer", "LongSumReducer"),
            ("-inputformat|com.example.TextInputFormat", "com.example.TextInputFormat"),
            ("-outputformat|org.apache.hadoop.mapred.MapFileOutputFormat", "MapFileOutputFormat"),
            ("-partitioner|org.apache.hadoop.mapred.lib.TotalOrderPartitioner", "TotalOrderPartitioner"),
            ("-D|mapred.output.key.comparator.class=a.B", "a.B"),
            ("-D|mapred.output.value.groupfn.class=a.B", "a.B"),
            ("-D|mapreduce.job.map.class=a.B", "a.B"),
            ("-inputreader|StreamXmlRecordReader,begin=<a>", "StreamXmlRecordReader"),
            ("-io|typedbytes", "typedbytes"),
            ("-maper|cat", "-mapper?"),
            ("-mapper|wc|-l", "-l"),
            ("-mapper|python|map.py", "map.py"),
        ];
        for (line, name) in cases {
            let error = format!("{:#}", read(line).err().unwrap());
            assert!(error.contains(name), "{error}");
        }
    }
}
