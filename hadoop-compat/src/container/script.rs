//! The shell script of a launch.
//!
//! As in Hadoop, values and the command stand between double quotes with nothing escaped, and the command is
//! then parsed a second time. Frameworks quote their arguments for exactly that.

use std::collections::BTreeMap;

use ryarn_hadoop_wire::Pair;

pub const SHELL: &str = "/bin/bash";
pub const LOG_DIR: &str = "<LOG_DIR>";
/// What Hadoop needs of Java 17. The first option has Java 8 pass over the rest.
pub const OPEN_MODULES: &str = "-XX:+IgnoreUnrecognizedVMOptions --add-opens=java.base/java.lang=ALL-UNNAMED \
    --add-exports=java.base/sun.net.dns=ALL-UNNAMED --add-exports=java.base/sun.net.util=ALL-UNNAMED";

pub fn write<'a>(environment: impl Iterator<Item = &'a Pair>, command: &str, log_folder: &str) -> String {
    let expand = |text: &str| {
        let markers =
            [("{{", "$"), ("}}", ""), ("<CPS>", ":"), ("<ADD_OPENS>", OPEN_MODULES), (LOG_DIR, log_folder)];
        markers.into_iter().fold(text.to_owned(), |text, (marker, meaning)| text.replace(marker, meaning))
    };
    let mut script = String::from("export JVM_PID=$$\n");
    for (name, value) in in_order_of_use(environment.map(|pair| (&*pair.key, expand(&pair.value))).collect())
    {
        script += &format!("export {name}=\"{value}\"\n");
    }
    script + &format!("exec {SHELL} -c \"{}\"\n", expand(command))
}

/// Puts each variable after those that its value names.
fn in_order_of_use(mut unplaced: BTreeMap<&str, String>) -> Vec<(&str, String)> {
    let (mut placed, mut waiting) = (Vec::new(), Vec::new());
    let with_uses = |(name, value): (_, String)| {
        let uses = Vec::from_iter(names_in(&value).map(String::from)).into_iter();
        (name, value, uses)
    };
    while let Some((name, value, mut uses)) = waiting.pop().or_else(|| unplaced.pop_first().map(with_uses)) {
        match uses.find_map(|used| unplaced.remove_entry(&*used)) {
            Some(first) => waiting.extend([(name, value, uses), with_uses(first)]),
            None => placed.push((name, value)),
        }
    }
    placed
}

fn names_in(value: &str) -> impl Iterator<Item = &str> {
    let is_end = |letter: char| !letter.is_ascii_alphanumeric() && letter != '_';
    value.split('$').skip(1).filter_map(move |rest| rest.trim_start_matches('{').split(is_end).next())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_is_expanded_in_order_and_parsed_twice() {
        let pairs = [("A", "{{B}}<CPS>${C}"), ("B", "$C/b$B"), ("C", "<LOG_DIR>")];
        let environment = pairs.map(|(key, value)| Pair { key: key.into(), value: value.into() });
        let script = write(environment.iter(), r#"printf '%s|' {{A}} 'one \$word' \"\$C\""#, "/logs");
        let output = std::process::Command::new(SHELL).env_clear().args(["-c", &script]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), "/logs/b:/logs|one $word|/logs|");
    }
}
