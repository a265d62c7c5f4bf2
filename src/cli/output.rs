//! Printing for people.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use comfy_table::Table;

/// Unlike `println!`, this does not panic when the reader has gone.
pub fn print(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    table.trim_fmt()
}

/// Names come from users, and must not reach the terminal as escape sequences.
fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

pub fn tenant_name(name: &str) -> String {
    if name.is_empty() { "(cluster)" } else { name }.to_owned()
}

/// `MODE_MANAGED` becomes `managed`.
pub fn word(variant: &str, prefix: &str) -> String {
    variant.trim_start_matches(prefix).to_lowercase()
}
