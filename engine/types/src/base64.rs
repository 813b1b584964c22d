//! The fastest base64 engine that the processor has.

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub static ENGINE: std::sync::LazyLock<base64::engine::Simd> = std::sync::LazyLock::new(|| {
    base64::engine::Simd::standard(base64::engine::general_purpose::PAD)
});

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub use base64::engine::general_purpose::STANDARD as ENGINE;
