//! Removing containers' logs once they are older than `log_retention`.

use std::io;
use std::time::{Duration, SystemTime};

use crate::chores::Chores;
use crate::clock::Clock;
use crate::layout::{Layout, names_in};
use crate::removal::remove_tree;

/// The least and the most time between two looks.
const PRUNING_INTERVALS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(3600));

/// Keeps removing the logs of applications that finished more than `retention` ago.
pub async fn prune_for_ever(layout: Layout, retention: Duration, clock: Clock, chores: Chores) {
    loop {
        tokio::time::sleep(retention.clamp(PRUNING_INTERVALS.0, PRUNING_INTERVALS.1)).await;
        let (layout, now) = (layout.clone(), clock.now());
        if let Ok(Err(error)) = chores.spawn(move || prune(&layout, retention, now)).await {
            tracing::warn!("{error}");
        }
    }
}

fn prune(layout: &Layout, retention: Duration, now: SystemTime) -> io::Result<()> {
    for application in names_in(&layout.all_logs())?.iter().filter_map(|name| name.parse().ok()) {
        // In this order: the logs are dated just before the application's folder is removed.
        let logs = layout.logs(application);
        if !layout.application(application).exists()
// They may have gone since the listing, because the ResourceManager has forgotten their application.
&& let Ok(ended) = logs.metadata().and_then(|found| found.modified())
&& now.duration_since(ended).is_ok_and(|age| age > retention)
        {
            remove_tree(&logs)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use ryarn_proto::ApplicationId;

    use super::*;

    #[test]
    fn only_the_old_logs_of_finished_applications_are_pruned() {
        let root = tempfile::tempdir().unwrap();
        let layout = Layout::create(root.path()).unwrap();
        let [old, recent, live] = [1, 2, 3].map(|sequence| ApplicationId { cluster_timestamp: 1, sequence });
        for (application, age) in [(old, 100), (recent, 10), (live, 100)] {
            fs::create_dir(layout.logs(application)).unwrap();
            let finished = SystemTime::now() - Duration::from_secs(age);
            File::open(layout.logs(application)).unwrap().set_modified(finished).unwrap();
        }
        fs::create_dir(layout.application(live)).unwrap();

        prune(&layout, Duration::from_secs(60), SystemTime::now()).unwrap();
        assert_eq!(
            [old, recent, live].map(|application| layout.logs(application).exists()),
            [false, true, true]
        );
    }
}
