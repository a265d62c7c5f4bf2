//! Sizes, times and counts as people spell them.

use std::fmt;

/// What a value should have looked like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnitError {
    #[error("expected a whole number with a unit of us, ms, s, min, h or d, such as 90s")]
    Time,
    #[error("expected a whole number with a unit of k, m, g or t, such as 512m")]
    Size,
    #[error("the size is above 1024p")]
    TooLarge,
}

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;

/// Splits `" 10Min "` into `10` and `"min"`.
fn number_and_unit(text: &str) -> Option<(i64, String)> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(|c: char| c.is_ascii_lowercase());
    let unit = text.strip_prefix(number)?.to_owned();
    (!number.starts_with('+')).then_some((number.parse().ok()?, unit))
}

/// Reads a time in microseconds. A bare number is in `bare_unit`, or an error if that is empty.
pub fn parse_micros(text: &str, bare_unit: &str) -> Result<i128, UnitError> {
    let (number, unit) = number_and_unit(text).ok_or(UnitError::Time)?;
    let micros = match if unit.is_empty() { bare_unit } else { &unit } {
        "us" => 1,
        "ms" => 1_000,
        "s" => 1_000_000,
        "m" | "min" => 60_000_000,
        "h" => 3_600_000_000,
        "d" => 86_400_000_000,
        _ => return Err(UnitError::Time),
    };
    Ok(i128::from(number) * micros)
}

/// Reads a size in whole MiB, rounding down. As in Spark, every unit is a power of 1024.
/// A bare number is in `bare_unit`, or an error if that is empty.
pub fn parse_mib(text: &str, bare_unit: &str) -> Result<u64, UnitError> {
    let (number, unit) = number_and_unit(text).ok_or(UnitError::Size)?;
    let power = match if unit.is_empty() { bare_unit } else { &unit } {
        "b" => 0,
        "k" | "kb" | "ki" | "kib" => 1,
        "m" | "mb" | "mi" | "mib" => 2,
        "g" | "gb" | "gi" | "gib" => 3,
        "t" | "tb" | "ti" | "tib" => 4,
        "p" | "pb" | "pi" | "pib" => 5,
        _ => return Err(UnitError::Size),
    };
    let number = u64::try_from(number).map_err(|_| UnitError::Size)?;
    let bytes = number.checked_mul(KIB.pow(power)).filter(|&bytes| bytes <= KIB.pow(6));
    Ok(bytes.ok_or(UnitError::TooLarge)? / MIB)
}

/// Shows MiB in the largest unit that loses nothing.
pub struct Mib(pub u64);

impl fmt::Display for Mib {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            0 => write!(f, "0"),
            mib if mib.is_multiple_of(KIB) => write!(f, "{}g", mib / KIB),
            mib => write!(f, "{mib}m"),
        }
    }
}

/// Such as `1 task` or `3 tasks`.
pub fn count(number: impl Into<u64>, noun: &str) -> String {
    match number.into() {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// Such as `executor 4`, `executors 1-3, 7`, or the first few of a long list.
pub fn numbered(noun: &str, numbers: impl Iterator<Item = u32>) -> String {
    const RUNS: usize = 8;
    let mut numbers: Vec<_> = numbers.collect();
    numbers.sort_unstable();
    let mut runs = numbers.chunk_by(|a, b| b - a == 1);
    let show = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run.iter().map(u32::to_string).collect(),
    };
    let shown: Vec<_> = runs.by_ref().take(RUNS).map(show).collect();
    let rest = Some(runs.flatten().count()).filter(|&more| more > 0).map(|more| format!(" and {more} more"));
    format!(
        "{noun}{} {}{}",
        if numbers.len() == 1 { "" } else { "s" },
        shown.join(", "),
        rest.unwrap_or_default()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spark_and_kubernetes_spellings_agree() {
        for text in ["4g", "4G", "4Gi", " 4gb ", "4GiB", "4096m", "4194304k"] {
            assert_eq!(parse_mib(text, ""), Ok(4096), "{text}");
        }
        for text in ["2min", "2m", "120s", " 120000MS "] {
            assert_eq!(parse_micros(text, ""), Ok(120_000_000), "{text}");
        }
    }

    #[test]
    fn a_bare_number_takes_the_unit_of_its_key_if_there_is_one() {
        assert_eq!(parse_mib("512", "m"), Ok(512));
        assert_eq!(parse_mib("512", ""), Err(UnitError::Size));
        assert_eq!(parse_micros("3", "s"), Ok(3_000_000));
        assert_eq!(parse_micros("3", ""), Err(UnitError::Time));
    }

    #[test]
    fn lists_of_numbers_stay_short() {
        assert_eq!(numbered("executor", [4].into_iter()), "executor 4");
        assert_eq!(numbered("executor", [7, 2, 1, 3].into_iter()), "executors 1-3, 7");
        assert_eq!(numbered("job", (0..100).step_by(2)), "jobs 0, 2, 4, 6, 8, 10, 12, 14 and 42 more");
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "g", "1.5g", "-1g", "4 g", "4x", "é4g", "99999999999999999999g"] {
            assert_eq!(parse_mib(text, "m"), Err(UnitError::Size), "{text}");
        }
        assert_eq!(parse_mib("9999999999p", ""), Err(UnitError::TooLarge));
    }
}
