//! The certificates of a `rediss://` URL. The server's is always verified.

use std::fmt::Display;
use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use crate::store::address::invalid;
use crate::{Error, Result};

/// Paths of PEM files.
#[derive(Default)]
pub(super) struct TlsFiles {
    /// The authorities to trust in place of the system's.
    pub ca: Option<String>,
    pub cert: Option<String>,
    pub key: Option<String>,
}

fn unusable(option: &str, cause: impl Display) -> Error {
    invalid(format!("the Redis URL's {option} file cannot be used: {cause}"))
}

fn certificates(option: &str, path: &str) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, pem::Error>>) {
        Ok(found) if found.is_empty() => Err(unusable(option, "it holds no PEM certificate")),
        found => found.map_err(|error| unusable(option, error)),
    }
}

impl TlsFiles {
    pub(super) fn config(&self) -> Result<Arc<ClientConfig>> {
        let mut roots = RootCertStore::empty();
        match &self.ca {
            Some(path) => {
                let mut trusted = certificates("ca", path)?.into_iter();
                trusted.try_for_each(|root| roots.add(root)).map_err(|error| unusable("ca", error))?;
            }
            None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
        }
        if roots.is_empty() {
            return Err(invalid(
                "this system has no root certificates: give the Redis URL ?ca=/path/to/ca.pem",
            ));
        }
        // Naming the provider leaves the process's default to the application.
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with only a C compiler"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .with_root_certificates(roots);
        Ok(Arc::new(match (&self.cert, &self.key) {
            (None, None) => builder.with_no_client_auth(),
            (None, Some(_)) => return Err(invalid("the Redis URL's key option needs a cert option too")),
            (Some(cert), key) => {
                let chain = certificates("cert", cert)?;
                let key = PrivateKeyDer::from_pem_file(key.as_ref().unwrap_or(cert));
                let key = key.map_err(|error| unusable("key", error))?;
                builder.with_client_auth_cert(chain, key).map_err(|error| unusable("key", error))?
            }
        }))
    }
}
