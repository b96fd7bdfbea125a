//! Prometheus's text format, and the metrics that both daemons have.

use std::fmt::Write;
use std::fs;

use tonic::Status;
use tonic::codegen::http::Response;
use tonic::codegen::http::header::{CONTENT_TYPE, HeaderValue};

use crate::Resources;
use crate::channel::http_status;

/// The answer to one scrape.
pub struct Metrics {
    text: String,
    /// The name of the metric that was begun last.
    name: &'static str,
}

impl Metrics {
    /// Starts with what is known of this process.
    pub fn of_this_process() -> Self {
        let mut metrics = Self { text: String::new(), name: "" };
        let version = [("version", env!("CARGO_PKG_VERSION"))];
        metrics.begin("ryarn_build_info", "Always 1.").add(&version, 1.0);
        if let Some(kib) = number_after("/proc/self/status", "VmRSS:") {
            metrics
                .begin("process_resident_memory_bytes", "The daemon's resident memory.")
                .add(&[], kib * 1024.0);
        }
        if let Ok(files) = fs::read_dir("/proc/self/fd") {
            metrics.begin("process_open_fds", "The daemon's open files.").add(&[], files.count() as f64);
        }
        if let Some(most) = number_after("/proc/self/limits", "Max open files") {
            metrics.begin("process_max_fds", "The limit on the daemon's open files.").add(&[], most);
        }
        metrics
    }

    /// Begins a metric: a counter if its name ends in `_total`, and otherwise a gauge.
    pub fn begin(&mut self, name: &'static str, help: &str) -> &mut Self {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        self.name = name;
        self
    }

    /// Adds a value to the metric that was begun last.
    pub fn add(&mut self, labels: &[(&str, &str)], value: f64) -> &mut Self {
        let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels = Vec::from_iter(labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escape(text))));
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        let _ = writeln!(self.text, "{}{labels} {value}", self.name);
        self
    }

    /// Adds a value for each resource, under the label `resource`: memory in bytes, and CPU in cores.
    pub fn add_resources(&mut self, labels: &[(&str, &str)], amounts: &Resources) -> &mut Self {
        let standard = [
            ("memory", amounts.memory_mib as f64 * 1_048_576.0),
            ("vcores", amounts.cpu_millis as f64 / 1000.0),
        ];
        // A series that came twice would spoil the scrape.
        let named = amounts.named.iter().filter(|(name, _)| standard.iter().all(|(taken, _)| taken != name));
        for (name, amount) in
            standard.into_iter().chain(named.map(|(name, &amount)| (&**name, amount as f64)))
        {
            self.add(&[labels, &[("resource", name)]].concat(), amount);
        }
        self
    }
}

fn number_after(file: &str, label: &str) -> Option<f64> {
    fs::read_to_string(file).ok()?.split_once(label)?.1.split_whitespace().next()?.parse().ok()
}

/// The metrics or the refusal, in HTTP.
pub fn response(scrape: Result<Metrics, Status>) -> Response<String> {
    let status = scrape.as_ref().err().map(http_status).unwrap_or_default();
    let mut response =
        Response::new(scrape.map_or_else(|refusal| format!("{}\n", refusal.message()), |it| it.text));
    *response.status_mut() = status;
    let format = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, format);
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_stay_text_and_no_series_comes_twice() {
        let mut metrics = Metrics { text: String::new(), name: "" };
        let amounts = Resources { named: [("memory".into(), 7)].into(), ..Resources::new(1, 500) };
        metrics.begin("x_total", "Help.").add_resources(&[("queue", "a\"\\\n")], &amounts);
        let lines = [
            "# HELP x_total Help.",
            "# TYPE x_total counter",
            r#"x_total{queue="a\"\\\n",resource="memory"} 1048576"#,
            r#"x_total{queue="a\"\\\n",resource="vcores"} 0.5"#,
        ];
        assert_eq!(Vec::from_iter(metrics.text.lines()), lines);
    }
}
