fn main() {
    // Both folders are embedded by macros, which cargo cannot see into.
    println!("cargo::rerun-if-changed=migrations");
    println!("cargo::rerun-if-changed=spark");
}
