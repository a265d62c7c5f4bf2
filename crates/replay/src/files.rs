//! Finding the logs in a file, a folder or a zip. One log may be several files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;
use zip::ZipArchive;

pub struct Log {
    pub path: PathBuf,
    /// As it is stored.
    pub bytes: u64,
    /// In order.
    parts: Vec<Part>,
}

enum Part {
    File(PathBuf),
    InZip(PathBuf, usize),
}

impl Log {
    pub(crate) fn for_each_part<E: From<io::Error>>(
        &self,
        mut read: impl FnMut(&mut dyn Read) -> Result<(), E>,
    ) -> Result<(), E> {
        self.parts.iter().try_for_each(|part| match part {
            Part::File(path) => read(&mut File::open(path)?),
            Part::InZip(path, index) => read(&mut open_zip(path)?.by_index(*index).map_err(io::Error::from)?),
        })
    }
}

fn open_zip(path: &Path) -> io::Result<ZipArchive<File>> {
    Ok(ZipArchive::new(File::open(path)?)?)
}

/// Everything under `path` that may be a log, and what could not be looked at.
pub fn find(path: &Path) -> (Vec<Log>, Vec<(PathBuf, io::Error)>) {
    let (mut files, mut errors) = (Vec::new(), Vec::new());
    let visible = WalkDir::new(path)
        .follow_links(true)
        .into_iter()
        .filter_entry(|entry| entry.depth() == 0 || !is_aside(entry.path()));
    for entry in visible {
        match entry {
            Ok(entry) if entry.file_type().is_dir() => {}
            // A pipe that was named is read, and one that was only come across is not.
            Ok(entry) if entry.depth() > 0 && !entry.file_type().is_file() => {}
            Ok(entry) => {
                errors.extend(list(entry.path(), &mut files).err().map(|error| (entry.into_path(), error)))
            }
            Err(error) => errors.push((
                error.path().unwrap_or(path).to_owned(),
                error.into_io_error().unwrap_or(io::ErrorKind::InvalidInput.into()),
            )),
        }
    }

    let mut logs = BTreeMap::<PathBuf, BTreeMap<_, _>>::new();
    for (file, bytes, part) in files {
        let (log, order) =
            place_in_rolled_log(&file).filter(|_| file != path).unwrap_or((file, (0, String::new())));
        logs.entry(log).or_default().insert(order, (bytes, part));
    }
    let log = |(path, parts): (PathBuf, BTreeMap<_, (u64, Part)>)| {
        let (sizes, parts): (Vec<_>, _) = parts.into_values().unzip();
        Log { path, bytes: sizes.into_iter().fold(0, u64::saturating_add), parts }
    };
    (logs.into_iter().map(log).collect(), errors)
}

/// Checksums, status markers, and what file managers leave behind.
fn is_aside(path: &Path) -> bool {
    path.file_name().is_some_and(|name| {
        [".", "appstatus_", "__MACOSX"].iter().any(|start| name.to_string_lossy().starts_with(start))
    })
}

fn list(path: &Path, files: &mut Vec<(PathBuf, u64, Part)>) -> io::Result<()> {
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("zip")) {
        files.push((path.to_owned(), path.metadata()?.len(), Part::File(path.to_owned())));
        return Ok(());
    }
    let mut zip = open_zip(path)?;
    for index in 0..zip.len() {
        let member = zip.by_index_raw(index)?;
        if let Some(name) =
            member.enclosed_name().filter(|name| member.is_file() && !name.ancestors().any(is_aside))
        {
            files.push((path.join(name), member.size(), Part::InZip(path.to_owned(), index)));
        }
    }
    Ok(())
}

/// Spark numbers the parts `events_N_APP`. Databricks names them `eventlog-DATE`, and the last one `eventlog`.
fn place_in_rolled_log(file: &Path) -> Option<(PathBuf, (u64, String))> {
    let name = file.file_name()?.to_str()?;
    let order = match name.strip_prefix("events_") {
        Some(rest) => rest.split_once('_')?.0.parse().ok()?,
        None if name == "eventlog" => u64::MAX,
        None => name.strip_prefix("eventlog-20").map(|_| 0)?,
    };
    Some((file.parent()?.to_owned(), (order, name.to_owned())))
}
