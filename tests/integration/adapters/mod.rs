//! Each adapter against its real cluster manager, with a shell script in place of the JVM.

mod conformance;
mod docker;
mod external;
mod kubernetes;
mod process;
