//! A small certificate authority.

use std::ops::Range;
use std::time::{Duration, SystemTime};

pub use rcgen::Error;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};

use crate::{Secret, random_token};

/// The common name of every node's certificate, by which nodes know each other from clients.
pub const NODE_NAME: &str = "millstream-node";
/// How long a CA lasts.
pub const CA_LIFETIME: Duration = Duration::from_hours(10 * 365 * 24);
/// Certificates begin this long ago, for machines whose clocks are behind.
const CLOCK_SLACK: Duration = Duration::from_hours(1);

/// A CA's certificate and key, in PEM.
#[derive(Clone, Debug)]
pub struct Authority {
    /// What nodes and clients are given to trust.
    pub certificate: String,
    /// What signs.
    pub key: Secret,
}

/// From now, for `lifetime`.
pub fn lasting(lifetime: Duration) -> Range<SystemTime> {
    let now = SystemTime::now();
    now - CLOCK_SLACK..now + lifetime
}

fn parameters(
    name: &str,
    hosts: &[String],
    validity: Range<SystemTime>,
) -> Result<CertificateParams, Error> {
    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    (parameters.not_before, parameters.not_after) = (validity.start.into(), validity.end.into());
    Ok(parameters)
}

impl Authority {
    /// A new CA that lasts ten years.
    pub fn generate() -> Result<Self, Error> {
        // Two CAs of one name would be taken for each other while both are trusted.
        let name = format!("Millstream CA {:.8}", random_token());
        let (mut parameters, key) =
            (parameters(&name, &[], lasting(CA_LIFETIME))?, KeyPair::generate()?);
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self {
            certificate: parameters.self_signed(&key)?.pem(),
            key: Secret::new(key.serialize_pem()),
        })
    }

    /// A key and a certificate for a node that is reached at `hosts`, in one text.
    pub fn issue_for_node(
        &self,
        hosts: &[String],
        validity: Range<SystemTime>,
    ) -> Result<Secret, Error> {
        self.issue_for_server(NODE_NAME, hosts, validity)
    }

    /// The same for a server that is not to pass for a node.
    pub fn issue_for_server(
        &self,
        name: &str,
        hosts: &[String],
        validity: Range<SystemTime>,
    ) -> Result<Secret, Error> {
        let mut parameters = parameters(name, hosts, validity)?;
        parameters.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        self.issue(parameters)
    }

    /// The same for a user.
    pub fn issue_for_user(&self, user: &str, validity: Range<SystemTime>) -> Result<Secret, Error> {
        self.issue(parameters(user, &[], validity)?)
    }

    fn issue(&self, mut parameters: CertificateParams) -> Result<Secret, Error> {
        let issuer =
            Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(self.key.expose())?)?;
        parameters.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(Secret::new(key.serialize_pem() + &parameters.signed_by(&key, &issuer)?.pem()))
    }
}
