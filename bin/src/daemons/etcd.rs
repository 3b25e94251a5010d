//! The options that name an etcd.

use std::path::PathBuf;

use rota_model::units::Mib;
use rota_model::{Invalid, invalid};
use rota_store::{Etcd, EtcdOptions};
use rota_submit::read_input;

const PEM_BYTES: usize = 1 << 20;
const PASSWORD_VARIABLE: &str = "ROTA_ETCD_PASSWORD";
const DEFAULT_PREFIX: &str = "/rota";
/// The same as etcd's own default.
const DEFAULT_QUOTA: Mib = Mib(2048);

// Where an etcd is, and how to log in to it.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Several managers")]
pub(crate) struct EtcdFlags {
    /// Keep the state in this etcd, so that other managers can stand by
    #[arg(long, value_name = "URLS", value_delimiter = ',')]
    etcd: Vec<String>,
    /// Where this cluster's keys begin [default: /rota]
    #[arg(long, value_name = "PREFIX", requires = "etcd")]
    etcd_prefix: Option<String>,
    /// In PEM, the authority that signed etcd's certificates
    #[arg(long, value_name = "FILE", requires = "etcd")]
    etcd_ca: Option<PathBuf>,
    /// In PEM, a certificate by which etcd knows this client
    #[arg(long, value_name = "FILE", requires_all = ["etcd_ca", "etcd_key"])]
    etcd_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
    /// A user of etcd, whose password is in ROTA_ETCD_PASSWORD
    #[arg(long, value_name = "NAME", requires = "etcd")]
    etcd_user: Option<String>,
    /// etcd's --quota-backend-bytes; past three quarters of it, new jobs are refused [default: 2G]
    #[arg(long, value_name = "SIZE", requires = "etcd")]
    etcd_quota: Option<Mib>,
}

impl EtcdFlags {
    /// `None` without `--etcd`.
    pub(crate) fn connect(self) -> Result<Option<Etcd>, Invalid> {
        if self.etcd.is_empty() {
            return Ok(None);
        }
        let options = EtcdOptions {
            urls: self.etcd,
            prefix: self.etcd_prefix.unwrap_or_else(|| DEFAULT_PREFIX.to_owned()),
            authority: read_pem(self.etcd_ca)?,
            identity: read_pem(self.etcd_cert)?.zip(read_pem(self.etcd_key)?),
            login: self.etcd_user.map(with_password).transpose()?,
            quota_bytes: self.etcd_quota.unwrap_or(DEFAULT_QUOTA).bytes(),
        };
        Etcd::new(options).map(Some).map_err(Invalid)
    }
}

fn read_pem(path: Option<PathBuf>) -> Result<Option<Vec<u8>>, Invalid> {
    path.map(|path| read_input(&path, PEM_BYTES)).transpose()
}

fn with_password(user: String) -> Result<(String, String), Invalid> {
    match std::env::var(PASSWORD_VARIABLE) {
        Ok(password) => Ok((user, password)),
        Err(_) => Err(invalid!("--etcd-user needs a password; put it in {PASSWORD_VARIABLE}")),
    }
}
