//! Printing for people.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use comfy_table::Table;
use serde::Serialize;

use crate::escape;
pub use crate::escape::printable;

/// Unlike `println!`, this does not panic when the reader has gone.
pub fn print(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

pub fn table(
    header: impl IntoIterator<Item: ToString>,
    rows: impl IntoIterator<Item: IntoIterator<Item = String>>,
) -> String {
    let mut table = Table::new();
    table
        .load_style(comfy_table::presets::NOTHING)
        .set_header(header.into_iter().map(|name| name.to_string()));
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    table.trim_fmt()
}

pub fn tenant_name(name: &str) -> String {
    if name.is_empty() { "(cluster)" } else { name }.to_owned()
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(escape::json(&serde_json::to_string_pretty(value)?))
}

/// Prints an error on standard error. It may quote what a user or the coordinator said.
pub fn print_error(error: &anyhow::Error) {
    let lines: Vec<_> = format!("{error:#}").lines().map(printable).collect();
    eprintln!("apportion: {}", lines.join("\n"));
}

/// An object, without the cost of building one for each of very many rows.
#[derive(Clone)]
pub struct Object<'a, T>(pub &'a [&'a str], pub T);

impl<T: IntoIterator<Item: Serialize> + Clone> Serialize for Object<'_, T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().zip(self.1.clone()))
    }
}
