//! The Java names by which `mapred job -counter` is asked for the standard counters.

use ryarn_proto::Counter;

/// The ends of the groups' class names, old and new, with the names that are printed.
const GROUPS: [(&str, &str); 6] = [
    (".TaskCounter", "Map-Reduce Framework"),
    (".Task$Counter", "Map-Reduce Framework"),
    (".JobCounter", "Job Counters "),
    (".JobInProgress$Counter", "Job Counters "),
    (".FileInputFormatCounter", "File Input Format Counters "),
    (".FileOutputFormatCounter", "File Output Format Counters "),
];

/// The constants that are not just their printed names in capitals.
const CONSTANTS: [(&str, &str); 14] = [
    ("CPU_MILLISECONDS", "CPU time spent (ms)"),
    ("MAP_PHYSICAL_MEMORY_BYTES_MAX", "Peak Map Physical memory (bytes)"),
    ("REDUCE_PHYSICAL_MEMORY_BYTES_MAX", "Peak Reduce Physical memory (bytes)"),
    ("NUM_FAILED_MAPS", "Failed map tasks"),
    ("NUM_FAILED_REDUCES", "Failed reduce tasks"),
    ("NUM_KILLED_MAPS", "Killed map tasks"),
    ("NUM_KILLED_REDUCES", "Killed reduce tasks"),
    ("TOTAL_LAUNCHED_MAPS", "Launched map tasks"),
    ("TOTAL_LAUNCHED_REDUCES", "Launched reduce tasks"),
    ("DATA_LOCAL_MAPS", "Data-local map tasks"),
    ("RACK_LOCAL_MAPS", "Rack-local map tasks"),
    ("OTHER_LOCAL_MAPS", "Other local map tasks"),
    ("MILLIS_MAPS", "Total time spent by all map tasks (ms)"),
    ("MILLIS_REDUCES", "Total time spent by all reduce tasks (ms)"),
];

/// Whether `group` and `name`, as printed or as in Java, mean this counter.
pub fn denote(group: &str, name: &str, counter: &Counter) -> bool {
    let is_standard = |&(class, printed): &(&str, &str)| {
        group.starts_with("org.apache.hadoop.") && group.ends_with(class) && counter.group == printed
    };
    if GROUPS.iter().any(is_standard) {
        CONSTANTS.contains(&(name, &counter.name))
            || counter.name.trim().to_uppercase().replace(' ', "_") == name
    } else {
        (counter.group.trim_end(), counter.name.trim_end()) == (group.trim_end(), name.trim_end())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_has_its_printed_name_and_its_java_name() {
        let counter = |group: &str, name: &str| Counter { group: group.into(), name: name.into(), value: 0 };
        let (shuffled, own) =
            (counter("Map-Reduce Framework", "Shuffled Maps "), counter("mine", "Shuffled Maps"));
        let java = |counter| denote("org.apache.hadoop.mapreduce.TaskCounter", "SHUFFLED_MAPS", counter);
        assert!(java(&shuffled) && !java(&own));
        assert!(
            denote("Map-Reduce Framework", "Shuffled Maps", &shuffled)
                && !denote("mine", "SHUFFLED_MAPS", &own)
        );
        let launched = counter("Job Counters ", "Launched map tasks");
        assert!(denote("org.apache.hadoop.mapreduce.JobCounter", "TOTAL_LAUNCHED_MAPS", &launched));
    }
}
