//! Charts over time, as SVG paths in a box of 1,000 by 100 that the page stretches.

use std::fmt::Write;
use std::ops::Range;

use apportion_engine::Time;

use crate::prose;

pub struct Series {
    pub name: String,
    /// Says its colour, and whether it is a line or an area.
    pub class: String,
    pub path: String,
}

pub struct Chart {
    pub time: Range<Time>,
    pub top: u64,
    pub top_label: String,
    pub series: Vec<Series>,
}

impl Chart {
    pub fn new(time: Range<Time>, top: u64) -> Self {
        Self { time, top: top.max(1), top_label: top.max(1).to_string(), series: Vec::new() }
    }

    pub fn x(&self, at: Time) -> f64 {
        ((at - self.time.start).0 as f64 * 1000.0 / (self.time.end - self.time.start).0.max(1) as f64)
            .min(1000.0)
    }

    /// Each value holds until the next.
    pub fn add(&mut self, name: &str, class: &str, values: impl Iterator<Item = (Time, u64)>) {
        let mut path = "M0 100".to_owned();
        for (at, value) in values {
            let _ = write!(
                path,
                "H{:.1}V{:.1}",
                self.x(at),
                100.0 - value.min(self.top) as f64 * 100.0 / self.top as f64
            );
        }
        path += if class.contains("area") { "H1000V100Z" } else { "H1000" };
        self.series.push(Series { name: name.to_owned(), class: class.to_owned(), path });
    }

    pub fn start_label(&self) -> String {
        prose::date_and_time(self.time.start.0)
    }

    pub fn end_label(&self) -> String {
        format!("{} later", prose::duration((self.time.end - self.time.start).0))
    }
}
