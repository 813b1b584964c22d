//! The random bytes that tell logs and processes apart.

use binspool_types::error::Error;

pub fn entropy() -> Result<[u8; 16], Error> {
    let mut entropy = [0; 16];
    getrandom::fill(&mut entropy).map_err(|error| {
        Error::transient(
            format!("the system gives no random bytes: {error}"),
            "Allow the getrandom call",
        )
    })?;
    Ok(entropy)
}
