use ryarn_mapreduce::wire::{Done, Win};
use tempfile::TempDir;

use super::*;

fn staging() -> (TempDir, Staging) {
    let top = tempfile::tempdir().unwrap();
    let [root, output] = [".staging", "out"].map(|name| Location::local(top.path().join(name)).unwrap());
    let staging = Staging { root, output, pending: None, journal_key: String::new() };
    staging.root.make_folder().unwrap();
    (top, staging)
}

/// Runs a master's tasks: a winner, and a loser that leaves a file too.
fn work(staging: &Staging, master: u32) -> Vec<Part> {
    staging.begin(master, drop).unwrap();
    for attempt in ["winner", "loser"] {
        fs::write(staging.file(master, attempt).path(), format!("{attempt} {master}")).unwrap();
    }
    vec![Part { attempt: "winner".into(), name: "part-r-00000".into() }]
}

fn win(attempt: &str) -> JournalEntry {
    let done = Some(Done { part_name: "part-r-00000".into(), ..Done::default() });
    JournalEntry { fact: Some(Fact::Win(Win { attempt: attempt.into(), done, ..Win::default() })) }
}

/// The first master has a winner, on disk and in its journal.
fn one_win(staging: &Staging) -> (Journal, [Part; 1]) {
    let mut journal = staging.begin(1, drop).unwrap();
    fs::write(staging.file(1, "winner").path(), "kept").unwrap();
    journal.append(&win("winner"));
    (journal, [Part { attempt: "winner".into(), name: "part-r-00000".into() }])
}

fn take_over(staging: &Staging, master: u32) -> Vec<JournalEntry> {
    let mut recalled = Vec::new();
    staging.begin(master, |entry| recalled.push(entry)).unwrap();
    recalled
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn assert_published(top: &TempDir, content: &str) {
    assert_eq!(names(top.path()), ["out"]);
    assert_eq!(names(&top.path().join("out")), [SUCCESS, "part-r-00000"]);
    assert_eq!(fs::read_to_string(top.path().join("out/part-r-00000")).unwrap(), content);
}

#[test]
fn a_later_master_finishes_the_decision_from_any_step() {
    let steps: [fn(&Staging) -> io::Result<()>; 3] =
        [|staging| staging.publish(1), |staging| staging.folder(1).remove_all(), Staging::remove];
    for completed in 0..=steps.len() {
        let (top, staging) = staging();
        staging.seal(1, &work(&staging, 1)).unwrap();
        steps[..completed].iter().for_each(|step| step(&staging).unwrap());
        staging.publish(3).and_then(|()| staging.remove()).unwrap();
        assert_published(&top, "winner 1");
    }
}

#[test]
fn a_winner_outlasts_masters_that_die_while_sealing_or_taking_over() {
    for (was_sealed, is_takeover_cut_short) in [(false, false), (false, true), (true, false), (true, true)] {
        let (top, staging) = staging();
        let (_, parts) = one_win(&staging);
        if was_sealed {
            staging.seal(1, &parts).unwrap();
        }
        take_over(&staging, 2);
        if is_takeover_cut_short {
            staging.folder(2).join(JOURNAL).remove().unwrap();
        }
        assert_eq!(take_over(&staging, 3), [win("winner")]);
        staging.seal(3, &parts).and_then(|()| staging.publish(4)).unwrap();
        assert_eq!(staging.decided_journal(4).count(), 1);
        staging.remove().unwrap();
        assert_published(&top, "kept");
    }
}

#[test]
fn what_a_cut_off_master_goes_on_writing_is_never_read() {
    let (_top, staging) = staging();
    let (mut old_journal, parts) = one_win(&staging);
    take_over(&staging, 2);
    old_journal.append(&JournalEntry { fact: Some(Fact::LostMap(0)) });
    assert!(staging.seal(1, &parts).is_err());
    assert_eq!(take_over(&staging, 3), [win("winner")]);
}

#[test]
fn a_win_whose_file_is_gone_or_elsewhere_is_not_taken_over() {
    let (_top, staging) = staging();
    let (mut journal, _) = one_win(&staging);
    fs::write(staging.root.join("decoy").path(), "").unwrap();
    ["vanished", "../decoy"].into_iter().for_each(|attempt| journal.append(&win(attempt)));
    assert_eq!(take_over(&staging, 2), [win("winner")]);
}

#[test]
fn a_replaced_master_can_change_nothing() {
    let (top, staging) = staging();
    let old_parts = work(&staging, 1);
    let parts = work(&staging, 3);
    assert!(fs::write(staging.file(1, "late").path(), "").is_err() && staging.seal(1, &old_parts).is_err());
    staging.seal(3, &parts).and_then(|()| staging.publish(3)).and_then(|()| staging.remove()).unwrap();
    assert_published(&top, "winner 3");
}

#[test]
fn another_jobs_output_is_neither_replaced_nor_taken_for_ours() {
    let (_top, staging) = staging();
    staging.seal(1, &work(&staging, 1)).unwrap();
    staging.output.make_folder().and_then(|()| fs::write(staging.output.join(SUCCESS).path(), "")).unwrap();
    assert!(staging.publish(1).is_err() && staging.publish(2).is_err());
    assert_eq!(names(staging.output.path()), [SUCCESS]);
}

#[test]
fn a_node_without_the_clients_folders_says_so() {
    let (_top, staging) = staging();
    staging.remove().unwrap();
    assert!(staging.begin(2, drop).err().unwrap().to_string().contains("shared mount"));
    assert!(staging.publish(2).is_err());
}

#[test]
fn a_part_cannot_leave_the_folder_or_replace_another() {
    for name in ["../escaped", "..", "a/", SUCCESS, "part-r-00000"] {
        let (_top, staging) = staging();
        let mut parts = work(&staging, 1);
        parts.push(Part { attempt: "loser".into(), name: name.into() });
        assert!(staging.seal(1, &parts).unwrap_err().to_string().contains("plain name"), "{name}");
    }
}
