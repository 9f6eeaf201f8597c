//! Shows on stderr that work goes on, and what it waits for. A terminal gets a bar, and a log a line now and then.

use std::io::Write;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressState, ProgressStyle};

use super::output::printable;
use crate::model::Change;
use crate::support::wait::Waits;

/// For a number of resources.
pub fn bar(waits: Waits) -> ProgressBar {
    drawn("{spinner} {pos}/{len} resources {bar:30} {elapsed}{waiting}", waits)
}

/// For work of unknown length.
pub fn spinner(activity: &'static str, waits: Waits) -> ProgressBar {
    drawn("{spinner} {msg} {elapsed}{waiting}", waits).with_message(activity)
}

/// Prints the heartbeats of long work, for as long as the process runs.
pub async fn log(waits: Waits) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        for line in waits.news() {
            let _ = writeln!(std::io::stderr(), "{}", printable(&line));
        }
    }
}

fn drawn(template: &str, waits: Waits) -> ProgressBar {
    let waiting = move |_: &ProgressState, line: &mut dyn std::fmt::Write| {
        let all = waits.all();
        if let Some((reference, reason)) = all.first_key_value() {
            let others =
                if all.len() > 1 { format!(" and {} more", all.len() - 1) } else { String::new() };
            let (reference, reason) = (printable(reference), printable(&Change::cut(reason, 150)));
            let _ = write!(line, "\n  waiting for {reference}{others}: {reason}");
        }
    };
    let style = ProgressStyle::with_template(template);
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).with_key("waiting", waiting);
    let bar = ProgressBar::no_length().with_style(style);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}
