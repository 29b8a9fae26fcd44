//! Times two things side by side, for the benchmarks.

use std::time::Instant;

/// The medians of a comparison.
pub struct Comparison {
    /// Our time, in seconds.
    pub ours: f64,
    /// The peer's time, in seconds.
    pub peer: f64,
    /// The median, over the rounds, of our time over the peer's.
    pub ratio: f64,
}

/// Runs both `rounds` times after a warm-up, taking turns to go first. Dropping a result is not timed.
pub fn compare<A, B>(
    rounds: usize,
    ours: impl FnMut() -> A,
    peer: impl FnMut() -> B,
) -> Comparison {
    compare_after(|| (), rounds, ours, peer)
}

/// Like [`compare`], but `prepare` runs before each turn of either side, and is not timed.
pub fn compare_after<A, B>(
    prepare: impl Fn(),
    rounds: usize,
    mut ours: impl FnMut() -> A,
    mut peer: impl FnMut() -> B,
) -> Comparison {
    drop((ours(), peer()));
    let times: Vec<(f64, f64)> = (0..rounds)
        .map(|round| {
            if round % 2 == 0 {
                (time(&prepare, &mut ours), time(&prepare, &mut peer))
            } else {
                let peer = time(&prepare, &mut peer);
                (time(&prepare, &mut ours), peer)
            }
        })
        .collect();
    let median = |value: fn(&(f64, f64)) -> f64| {
        let mut values: Vec<f64> = times.iter().map(value).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    Comparison {
        ours: median(|pair| pair.0),
        peer: median(|pair| pair.1),
        ratio: median(|pair| pair.0 / pair.1),
    }
}

fn time<T>(prepare: impl Fn(), work: impl FnOnce() -> T) -> f64 {
    prepare();
    let start = Instant::now();
    let _result = std::hint::black_box(work());
    start.elapsed().as_secs_f64()
}

/// The most memory that this process has held, as words for the end of a row's name. It is known only on Linux.
#[allow(dead_code, reason = "not every benchmark that includes this file asks")]
pub fn peak_memory() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kilobytes = |line: &str| {
        line.strip_prefix("VmHWM:")?
            .trim()
            .strip_suffix(" kB")?
            .parse::<u64>()
            .ok()
    };
    let peak = status.lines().find_map(kilobytes);
    peak.map_or_else(String::new, |peak| format!(", in {} MiB", peak / 1024))
}

fn milliseconds(seconds: f64) -> String {
    let value = 1e3 * seconds;
    let decimals = [100., 10., 1.]
        .iter()
        .filter(|limit| value < **limit)
        .count();
    format!("{value:.decimals$} ms")
}

impl Comparison {
    /// Prints one row of the table of benchmarks.
    pub fn print(&self, work: &str, peer: &str) {
        println!(
            "| {work} | {peer} | {} | {} | {:.3} |",
            milliseconds(self.ours),
            milliseconds(self.peer),
            self.ratio
        );
    }
}
