//! A crate's top-level modules import each other in one direction only.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use crate::support::in_repository;

/// The code of a Rust file, or of all those below a folder, without comments.
fn code(path: &Path) -> String {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| code(&entry.unwrap().path())).collect();
    }
    if path.extension().is_none_or(|extension| extension != "rs") {
        return String::new();
    }
    let text = fs::read_to_string(path).unwrap();
    text.lines().filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| [line, "\n"]).collect()
}

/// The first name of each path that starts with `crate::`. For a group, the first name of each of its paths.
fn imported_names(code: &str) -> BTreeSet<String> {
    let first_name = |path: &str| {
        path.trim_start().chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect::<String>()
    };
    let mut names = BTreeSet::new();
    for path in code.split("crate::").skip(1) {
        match path.strip_prefix('{').and_then(|group| group.split_once(';')) {
            Some((group, _)) => names.extend(group.split(',').map(first_name)),
            None => names.extend([first_name(path)]),
        }
    }
    names
}

/// The modules that are in a cycle, or that import one, each with its imports among them.
fn cycles(source: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let mut modules = BTreeMap::<_, BTreeSet<_>>::new();
    for entry in fs::read_dir(source).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        modules.entry(name).or_default().extend(imported_names(&code(&path)));
    }
    loop {
        let left: BTreeSet<_> = modules.keys().cloned().collect();
        modules.retain(|name, imports| {
            imports.retain(|import| import != name && left.contains(import));
            !imports.is_empty()
        });
        if modules.len() == left.len() {
            return modules;
        }
    }
}

#[test]
fn the_services_modules_have_no_cycle() {
    assert_eq!(cycles(&in_repository("src")), BTreeMap::new());
}

#[test]
fn the_engines_modules_have_no_cycle() {
    assert_eq!(cycles(&in_repository("crates/engine/src")), BTreeMap::new());
}

#[test]
fn a_cycle_is_found() {
    let folder = tempfile::tempdir().unwrap();
    for (file, code) in
        [("a.rs", "use crate::b::B;"), ("b.rs", "use crate::{c, a::A};"), ("c.rs", "// crate::a")]
    {
        fs::write(folder.path().join(file), code).unwrap();
    }
    assert_eq!(cycles(folder.path()).into_keys().collect::<Vec<_>>(), ["a", "b"]);
}
