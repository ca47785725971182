//! The Markdown table, printed a row at a time.

#[derive(Clone, Copy)]
pub enum Unit {
    FactsPerSecond,
    MibPerSecond,
    MbitPerSecond,
    /// Shown in milliseconds.
    Seconds,
    Mib,
    Bytes,
    Percent,
    Count,
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::FactsPerSecond => format!("{} facts/s", grouped(value)),
            Self::MibPerSecond => format!("{} MiB/s", grouped(value)),
            Self::MbitPerSecond => format!("{value:.1} Mbit/s"),
            Self::Seconds if value < 0.01 => format!("{:.2} ms", value * 1e3),
            Self::Seconds => format!("{} ms", grouped(value * 1e3)),
            Self::Mib => format!("{} MiB", grouped(value)),
            Self::Bytes => format!("{} bytes", grouped(value)),
            Self::Percent => format!("{value:.2}%"),
            Self::Count => grouped(value),
        }
    }
}

/// A bound on our figure divided by the other, or on our figure itself where there is no other.
#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    Between(f64, f64),
    None,
}

pub struct Row {
    work: String,
    unit: Unit,
    ours: f64,
    other: Option<(String, f64)>,
}

impl Row {
    pub fn new(work: impl Into<String>, unit: Unit, ours: f64) -> Self {
        Self {
            work: work.into(),
            unit,
            ours,
            other: None,
        }
    }

    pub fn beside(mut self, name: impl Into<String>, figure: f64) -> Self {
        self.other = Some((name.into(), figure));
        self
    }

    pub fn print(self, target: Target) {
        let (judged, other, ratio) = match &self.other {
            Some((name, figure)) => {
                let (ratio, figure) = (self.ours / figure, self.unit.show(*figure));
                (ratio, format!("{figure}: {name}"), format!("{ratio:.2}×"))
            }
            None => (self.ours, String::new(), String::new()),
        };
        let bound = |bound: f64| match self.other {
            Some(_) => format!("{}×", (bound * 100.0).round() / 100.0),
            None => self.unit.show(bound),
        };
        let verdict = |met| if met { "met" } else { "**missed**" };
        let (target, verdict) = match target {
            Target::AtLeast(min) => (format!("≥ {}", bound(min)), verdict(judged >= min)),
            Target::AtMost(max) => (format!("≤ {}", bound(max)), verdict(judged <= max)),
            Target::Between(min, max) => (
                format!("{} to {}", bound(min), bound(max)),
                verdict((min..=max).contains(&judged)),
            ),
            Target::None => (String::new(), ""),
        };
        let (work, ours) = (&self.work, self.unit.show(self.ours));
        println!("| {work} | {ours} | {other} | {ratio} | {target} | {verdict} |");
    }
}

pub fn print_heading() {
    println!("| Work | BSFG | Compared with | Ratio | Target | Result |");
    println!("|---|---:|---|---:|---:|---|");
}

pub fn print_failure(work: &str) {
    println!("| {work} | | | | | **failed** |");
}

/// 1,234,567
pub fn grouped(value: f64) -> String {
    let mut text = format!("{value:.0}");
    for at in (1..text.len().saturating_sub(2)).rev().step_by(3) {
        text.insert(at, ',');
    }
    text
}

/// 10M, or 20,000
pub fn amount(count: u64) -> String {
    if count.is_multiple_of(1_000_000) {
        format!("{}M", count / 1_000_000)
    } else {
        grouped(count as f64)
    }
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    quantile(samples, 0.5)
}

/// Interpolates between the two nearest samples.
pub fn quantile(samples: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut sorted: Vec<_> = samples.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    let rank = share * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    below + (above - below) * rank.fract()
}

/// The median of each figure, over the rounds.
pub fn medians<const N: usize>(rounds: &[[f64; N]]) -> [f64; N] {
    std::array::from_fn(|at| median(rounds.iter().map(|round| round[at])))
}
