//! Values that need more care than the `config` crate takes: it reads `2.5` and `"yes"` as integers.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use apportion_engine::{Amounts, Millis, units};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IntoDeserializer};

/// A length of time, such as `90s`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Span(pub Millis);

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let micros = units::parse_micros(&text, "").map_err(|error| format!("{text:?}: {error}"))?;
        let millis = u64::try_from(micros / 1000).ok().filter(|&millis| millis > 0);
        millis
            .map(|millis| Self(Millis(millis)))
            .ok_or_else(|| format!("{text:?}: expected a time of 1ms or more"))
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String", bound = "T: FromStr<Err: Display>")]
pub struct Number<T>(pub T);

impl<T: FromStr<Err: Display>> TryFrom<String> for Number<T> {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.trim()
            .parse()
            .map(Self)
            .map_err(|error| format!("{text:?} is not a number that fits here ({error})"))
    }
}

/// One of an enum's names, in any letter case. The error lists them.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "String", bound = "T: DeserializeOwned")]
pub struct Keyword<T>(pub T);

impl<T: DeserializeOwned> TryFrom<String> for Keyword<T> {
    type Error = serde::de::value::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        T::deserialize(text.trim().to_lowercase().into_deserializer()).map(Self)
    }
}

/// A user of this machine, given by name.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
}

impl TryFrom<String> for Account {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let user = nix::unistd::User::from_name(name.trim()).ok().flatten();
        user.map(|user| Self { uid: user.uid.as_raw(), gid: user.gid.as_raw() })
            .ok_or_else(|| format!("this machine has no user {name:?}"))
    }
}

/// `host:port`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Address(pub SocketAddr);

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let first = text.trim().to_socket_addrs().ok().and_then(Iterator::min);
        first.map(Self).ok_or_else(|| format!("{text:?}: expected an address such as 127.0.0.1:7450"))
    }
}

/// A table such as `{ executors = 40, memory = "640g" }`.
#[derive(Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>")]
pub struct Quantities(pub Amounts);

impl TryFrom<BTreeMap<String, String>> for Quantities {
    type Error = String;

    fn try_from(table: BTreeMap<String, String>) -> Result<Self, String> {
        let quantity = |(name, text): (String, String)| {
            if let Some(meant) = misspelling_of(&name) {
                return Err(format!("unknown resource `{name}` (did you mean `{meant}`?)"));
            }
            let amount = match name.as_str() {
                "memory" => units::parse_mib(&text, "").map_err(|error| error.to_string()),
                _ => text.trim().parse::<u32>().map(u64::from).or(Err("expected a whole number".to_owned())),
            };
            amount
                .map(|amount| (name.clone(), amount))
                .map_err(|problem| format!("{name} is {text:?}: {problem}"))
        };
        Ok(Self(Amounts(table.into_iter().map(quantity).collect::<Result<_, _>>()?)))
    }
}

/// Any name is a valid resource, so a typo would otherwise cap nothing, in silence.
fn misspelling_of(name: &str) -> Option<&'static str> {
    let lower = name.to_lowercase();
    let meant = match lower.as_str() {
        "cpu" | "cpus" | "vcore" | "vcores" | "vcpu" | "vcpus" => "cores",
        "mem" | "ram" => "memory",
        "instances" | "pods" | "containers" => "executors",
        "gpus" => "gpu",
        lower if lower.starts_with("memory") => "memory",
        lower if lower.contains("executor") => "executors",
        lower => ["executors", "cores", "memory", "gpu"].into_iter().find(|&known| {
            lower == known || (known != "gpu" && strsim::damerau_levenshtein(lower, known) <= 2)
        })?,
    };
    (meant != name).then_some(meant)
}
