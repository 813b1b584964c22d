//! Checks the server's RSA key before `mysql_common` sees it, whose DER parser panics on a malformed key.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use binspool_types::bytes::Fields;

const SEQUENCE: u8 = 0x30;
const BIT_STRING: u8 = 0x03;
const INTEGER: u8 = 0x02;
/// What OAEP padding and the closing zero add to a password.
const PADDING: usize = 43;

/// Whether `pem` is one public key, large enough to encrypt a password of this size.
pub fn can_encrypt(pem: &[u8], password_size: usize) -> bool {
    modulus_size(pem).is_some_and(|size| size >= password_size + PADDING && size <= 2048)
}

fn modulus_size(pem: &[u8]) -> Option<usize> {
    let text = str::from_utf8(pem).ok()?.trim_end_matches('\0').trim();
    let text = text
        .strip_prefix("-----BEGIN PUBLIC KEY-----")?
        .strip_suffix("-----END PUBLIC KEY-----")?;
    let der = STANDARD.decode(text.replace(['\r', '\n'], "")).ok()?;

    let mut info = element(&mut Fields::new(&der), SEQUENCE)?;
    element(&mut info, SEQUENCE)?;
    let mut bits = element(&mut info, BIT_STRING)?;
    bits.u8().ok()?;
    let mut key = element(&mut bits, SEQUENCE)?;
    let modulus = element(&mut key, INTEGER)?.rest();
    let exponent = element(&mut key, INTEGER)?.rest();
    (exponent.len() <= 8).then(|| modulus.iter().skip_while(|&&byte| byte == 0).count())
}

fn element<'a>(der: &mut Fields<'a>, tag: u8) -> Option<Fields<'a>> {
    (der.u8().ok()? == tag).then_some(())?;
    let size = match der.u8().ok()? {
        short @ 0..=0x7f => short.into(),
        0x81 => der.u8().ok()?.into(),
        0x82 => u16::from_be_bytes(der.array().ok()?).into(),
        _ => return None,
    };
    der.take(size).ok().map(Fields::new)
}
