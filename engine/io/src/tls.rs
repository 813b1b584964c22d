//! MySQL's `ssl-mode`s on rustls, and what its failures mean to a user.

use std::fmt::Display;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use binspool_types::error::Error;
use binspool_types::server::Role;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, InconsistentKeys,
    RootCertStore, SignatureScheme,
};

use crate::host::is_loopback;
use crate::text_file;

const UNVERIFIED: &str =
    "With no ssl-mode, a server that is not on loopback must pass verify_identity";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SslMode {
    /// The URL names none. On loopback any certificate will do, and elsewhere it is `VerifyIdentity`.
    Unchosen,
    Disabled,
    Preferred,
    Required,
    VerifyCa,
    VerifyIdentity,
}

impl SslMode {
    pub fn verifies(self) -> bool {
        matches!(self, Self::VerifyCa | Self::VerifyIdentity)
    }
}

#[derive(Clone, Debug)]
pub struct TlsSettings {
    pub role: Role,
    pub mode: SslMode,
    /// `None` trusts the system's authorities.
    pub ca: Option<PathBuf>,
    pub identity: Option<ClientIdentity>,
    /// The URL as it was given, with its password masked.
    pub url: String,
}

#[derive(Clone, Debug)]
pub struct ClientIdentity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl TlsSettings {
    /// What holds for one connection.
    pub fn for_peer(&self, address: IpAddr) -> Self {
        let mode = match self.mode {
            SslMode::Unchosen if !is_loopback(address) => SslMode::VerifyIdentity,
            mode => mode,
        };
        Self {
            mode,
            ..self.clone()
        }
    }

    /// The refusal of a peer that is not on loopback and has not proved its name.
    pub fn unverified(&self, why: &str) -> Error {
        let (url, joint) = (&self.url, if self.url.contains('?') { '&' } else { '?' });
        // Only these kinds of URL say in their scheme whether there is TLS.
        let secure = match url.strip_prefix("http:") {
            Some(rest) => format!("https:{rest}"),
            None => url.replacen("elasticsearch:", "elasticsearch+https:", 1),
        };
        Error::usage(
            format!("{why}. {UNVERIFIED}"),
            format!(
                "Give {} one of these. To verify it by its authority's file: '{secure}{joint}ssl-ca=FILE'. \
                 To encrypt, and trust any certificate: '{secure}{joint}ssl-mode=required'. \
                 To go without TLS: '{url}{joint}ssl-mode=disabled'",
                self.role.option()
            ),
        )
    }

    /// Reads the files as they are now.
    pub fn load(&self) -> Result<Arc<ClientConfig>, Error> {
        #[allow(
            deprecated,
            reason = "ring lacks only post-quantum key exchange, and is far quicker to build"
        )]
        let provider = Arc::new(crypto::ring::default_provider());
        let verifier = Verifier {
            roots: self.mode.verifies().then(|| self.roots()).transpose()?,
            checks_name: self.mode == SslMode::VerifyIdentity,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(Arc::clone(&provider))
            .with_safe_default_protocol_versions()
            .expect("ring serves the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.identity {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(
                identity.load(&provider)?,
            ))),
            None => builder.with_no_client_auth(),
        };
        // One address may lead to another server each time.
        config.resumption = Resumption::disabled();
        Ok(Arc::new(config))
    }

    fn roots(&self) -> Result<RootCertStore, Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca {
            Some(path) => certificates("ssl-ca", path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        match &self.ca {
            _ if !roots.is_empty() => Ok(roots),
            Some(path) => Err(unusable("ssl-ca", path, &"its certificates are invalid")),
            None => Err(Error::usage(
                "this system lists no certificate authorities",
                name_the_authority(self.role),
            )),
        }
    }
}

/// Whether the error comes from [`TlsSettings::unverified`].
pub fn is_unverified(error: &Error) -> bool {
    error.cause.ends_with(UNVERIFIED)
}

impl ClientIdentity {
    fn load(&self, provider: &CryptoProvider) -> Result<CertifiedKey, Error> {
        let chain = certificates("ssl-cert", &self.certificate)?;
        let key = read_pem::<PrivateKeyDer<'_>>("ssl-key", &self.key, "unencrypted private key")?
            .swap_remove(0);
        let key = provider.key_provider.load_private_key(key).map_err(|_| {
            let why = "its key is not RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519";
            unusable("ssl-key", &self.key, &why)
        })?;
        let identity = CertifiedKey::new(chain, key);
        // Any other error is about a certificate that rustls cannot read and the server may, such as X.509 version 1.
        match identity.keys_match() {
            Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => Err(unusable(
                "ssl-key",
                &self.key,
                &"it is not the key of the first certificate in ssl-cert",
            )),
            _ => Ok(identity),
        }
    }
}

fn certificates(parameter: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    read_pem(parameter, path, "certificate")
}

/// Returns at least one item. The parser's own errors quote lines of the file, which may be a key's.
fn read_pem<T: PemObject>(parameter: &str, path: &Path, wanted: &str) -> Result<Vec<T>, Error> {
    T::pem_slice_iter(text_file::read(parameter, path)?.as_bytes())
        .collect::<Result<Vec<T>, _>>()
        .ok()
        .filter(|items| !items.is_empty())
        .ok_or_else(|| unusable(parameter, path, &format!("it holds no {wanted} in PEM")))
}

fn unusable(parameter: &str, path: &Path, why: &dyn Display) -> Error {
    Error::usage(
        format!("cannot use {parameter} {}: {why}", path.display()),
        "Check that it is the right file",
    )
}

fn name_the_authority(role: Role) -> String {
    let option = role.option();
    format!("Name the file of the server's authority with ssl-ca=FILE in the {option} URL")
}

/// `None` for a failure that another connection may not meet.
pub fn explain(error: &rustls::Error, host: &dyn Display, role: Role) -> Option<Error> {
    use AlertDescription as Alert;
    use CertificateError as Certificate;
    let (cause, remedy) = match error {
        rustls::Error::InvalidCertificate(error) => match error {
            Certificate::UnknownIssuer | Certificate::BadSignature => {
                let cause =
                    format!("the certificate of {host} is not signed by a trusted authority");
                return Some(Error::usage(cause, name_the_authority(role)));
            }
            Certificate::NotValidForName | Certificate::NotValidForNameContext { .. } => (
                format!("the certificate of {host} is for another name ({error})"),
                "Connect by one of its subject alternative names, or use ssl-mode=verify_ca",
            ),
            Certificate::ExpiredContext { .. } | Certificate::NotValidYetContext { .. } => (
                format!("the certificate of {host} is out of date ({error})"),
                "Renew it, or correct this machine's clock",
            ),
            _ => (
                format!("the certificate of {host} cannot be verified ({error})"),
                "Give the server an X.509 version 3 certificate that is signed by an authority and is not one itself, \
                 or use ssl-mode=required",
            ),
        },
        rustls::Error::AlertReceived(
            alert @ (Alert::BadCertificate
            | Alert::CertificateExpired
            | Alert::CertificateRequired
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::DecryptError
            | Alert::UnknownCA
            | Alert::UnsupportedCertificate),
        ) => (
            format!("{host} refused the client certificate ({alert:?})"),
            "Give ssl-cert a current certificate that the server's ssl_ca has signed",
        ),
        rustls::Error::PeerIncompatible(_)
        | rustls::Error::AlertReceived(
            Alert::HandshakeFailure | Alert::InsufficientSecurity | Alert::ProtocolVersion,
        ) => (
            format!("{host} shares no TLS version or cipher with binspool ({error})"),
            "Let the server use TLS 1.3, or TLS 1.2 with an ECDHE cipher in GCM or ChaCha20. \
             On a network that you trust, ssl-mode=disabled connects without TLS",
        ),
        _ => return None,
    };
    Some(Error::usage(cause, remedy))
}

#[derive(Debug)]
struct Verifier {
    /// `None` takes any peer, so it is pointless to check that the peer holds its certificate's key. Not reading
    /// the certificate admits those of X.509 version 1, which many servers still have.
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &certificate,
                roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
            if self.checks_name {
                verify_server_name(&certificate, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.roots {
            Some(_) => {
                crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
            }
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.roots {
            Some(_) => {
                crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
            }
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
