//! A CSI plugin's credentials, on their way to Nomad.

use std::collections::BTreeMap;

use http::HeaderName;

use crate::model::{Error, Result, Secret};
use crate::transport::http::{Request, secret_header};

pub fn exposed(secrets: Option<&BTreeMap<String, Secret>>) -> BTreeMap<&str, &str> {
    secrets.into_iter().flatten().map(|(key, secret)| (key.as_str(), secret.expose())).collect()
}

/// Whether a secret can be sent in `X-Nomad-CSI-Secrets`, a list of `key=value` pairs with no escaping.
pub fn fits_header(key: &str, secret: &str) -> bool {
    let pair = format!("{key}={secret}");
    let is_special = |c: char| c == ',' || c.is_control();
    !key.contains('=') && pair.trim() == pair && !pair.contains(is_special)
}

/// Adds the secrets as a header, for a request that has no body.
pub fn in_header(request: Request, secrets: &BTreeMap<&str, &str>) -> Result<Request> {
    if let Some((key, _)) = secrets.iter().find(|(key, secret)| !fits_header(key, secret)) {
        let problem = "can't be sent: Nomad takes no comma, line break or space at either end here";
        return Err(Error::at(&format!("secrets.{key}"), problem));
    }
    let pairs: Vec<_> = secrets.iter().map(|(key, secret)| format!("{key}={secret}")).collect();
    let header = secret_header("secrets", &pairs.join(","))?;
    Ok(request.header(HeaderName::from_static("x-nomad-csi-secrets"), header))
}
