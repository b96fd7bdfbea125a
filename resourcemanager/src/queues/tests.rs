use tonic::Code;

use super::*;

const FILE: &str = r#"preemption_warning = "2s"
[[queue]]
name = "lab"
guarantee = "60%"
maximum = "80%"
order = "fifo"
submit = ["@lab"]
admin = ["eve"]

[[queue]]
name = "lab.batch"
guarantee = "12.5%"
default_for = ["@lab"]

[[queue]]
name = "lab.urgent"
submit = ["ann"]
default_for = ["ann"]

[[queue]]
name = "guests"
default_for = ["*"]
"#;

fn who(user: &str, groups: &[&str]) -> Identity {
    Identity { user: user.into(), groups: groups.iter().map(|&it| it.into()).collect(), is_owner: false }
}

#[test]
fn a_child_inherits_all_but_the_guarantee() {
    let queues = Queues::parse(FILE).unwrap();
    let settings = |name| queues.leaf(name).map(|it| (it.guarantee, it.maximum, it.order)).unwrap();
    assert_eq!(settings("lab.batch"), (Part(1250), Part(8000), Order::Fifo));
    assert_eq!(settings("lab.urgent"), (Part(0), Part(8000), Order::Fifo));
    assert_eq!(queues.warning_millis, Some(2000));
}

#[test]
fn a_rule_for_the_user_beats_one_for_a_group_and_that_beats_one_for_all() {
    let queues = Queues::parse(FILE).unwrap();
    let users = [who("ann", &["lab"]), who("bob", &["lab"]), who("cy", &[])];
    assert_eq!(users.map(|it| queues.route(&it, "").unwrap()), ["lab.urgent", "lab.batch", "guests"]);
}

#[test]
fn access_lists_are_kept() {
    let queues = Queues::parse(FILE).unwrap();
    let refusal = |who, queue| queues.route(&who, queue).err().map(|status| status.code());
    assert_eq!(refusal(who("bob", &["lab"]), "lab.urgent"), Some(Code::PermissionDenied));
    assert_eq!(refusal(who("@lab", &[]), "lab.batch"), Some(Code::PermissionDenied));
    assert_eq!(refusal(who("bob", &["lab"]), "lab"), Some(Code::FailedPrecondition));
    assert_eq!(refusal(who("eve", &[]), "lab.urgent"), None);
    assert!(queues.is_admin(&who("eve", &[]), "lab.batch") && !queues.is_admin(&who("eve", &[]), "guests"));
    assert!(!queues.is_admin(&who("eve", &[]), "labour"));
}

#[test]
fn a_file_saved_on_windows_is_the_same_file() {
    let saved = format!("\u{feff}{}", FILE.trim_end().replace('\n', "\r\n"));
    assert_eq!(Queues::parse(&saved), Queues::parse(FILE));
}

#[test]
fn each_fault_is_reported_with_its_line() {
    for (right, wrong, line, words) in [
        ("\"2s\"", "\"soon\"", 1, "duration"),
        ("\"60%\"", "60", 4, "percentage"),
        ("\"60%\"", "\"-5%\"", 4, "percentage"),
        ("\"60%\"", "\"NaN%\"", 4, "percentage"),
        ("\"60%\"", "\"90%\"", 4, "above its `maximum`"),
        (FILE, "", 1, "is empty"),
        ("order", "ordre", 6, "ordre"),
        ("\"12.5%\"", "\"61%\"", 12, "come to 61%"),
        ("\"lab.urgent\"", "\"lab.batch\"", 16, "twice"),
        ("\"lab.urgent\"", "\"shop.urgent\"", 16, "put a queue \"shop\""),
        ("\"guests\"", "\"our guests\"", 21, "not a queue's name"),
        ("[\"*\"]", "[\"ann\"]", 22, "already the default"),
        ("[\"eve\"]", "[\"eve,bob\"]", 8, "not one user"),
        ("admin", "default_for", 8, "only holds other queues"),
    ] {
        let error = Queues::parse(&FILE.replace(right, wrong)).unwrap_err();
        assert!(error.starts_with(&format!("line {line}: ")) && error.contains(words), "{wrong}: {error}");
    }
}
