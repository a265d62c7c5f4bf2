//! Making secrets, and the hashes by which they are recognised.

use std::io;

use sha2::{Digest, Sha256};

pub fn random_hex<const BYTES: usize>() -> io::Result<String> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(hex::encode(bytes))
}

pub fn new_token() -> io::Result<String> {
    Ok(format!("apportion_{}", random_hex::<32>()?))
}

/// Tokens are long and random, so a fast hash with no salt is enough.
pub fn hash(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}
