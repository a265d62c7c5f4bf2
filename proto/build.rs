//! Compiles the .proto files with protox, so that building needs no protoc.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=apportion");
    let files = ["adapter", "admin", "driver", "report"].map(|name| format!("apportion/v1/{name}.proto"));
    let descriptors = protox::compile(files, ["."])?;
    let encoded = descriptors.encode_to_vec();
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), &encoded)?;

    tonic_prost_build::configure()
        .btree_map(".")
        .boxed(".apportion.v1.SessionRequest.message.hello")
        .boxed(".apportion.v1.SessionRequest.message.snapshot")
        .skip_debug([".apportion.v1.Hello", ".apportion.v1.LaunchRequest"])
        .compile_fds(descriptors)?;
    pbjson_build::Builder::new().btree_map(["."]).register_descriptors(&encoded)?.build(&[".apportion"])?;
    Ok(())
}
