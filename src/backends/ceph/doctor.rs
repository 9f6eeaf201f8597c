//! What `tautline doctor` asks a Ceph cluster.

use serde_json::Value;

use super::call::Call;
use super::client::Client;
use super::config::Source;
use super::monitors::Monitors;
use super::pool;
use crate::model::{Diagnosis, Result, unless_denied};

pub async fn examine(client: &Client) -> Diagnosis {
    let mut diagnosis = Diagnosis::new(&client.config.origin, "");
    diagnosis.error = ask(client, &mut diagnosis).await.err();
    // Many Kubernetes nodes have a ceph.conf that was never meant for Tautline.
    if client.config.source == Source::DefaultFile {
        let error = diagnosis.error.take().map(|error| error.to_string());
        let faults = error.into_iter().chain(std::mem::take(&mut diagnosis.missing_rights));
        diagnosis.findings.extend(faults.map(|it| format!("Ceph resources would fail: {it}")));
    }
    diagnosis
}

async fn ask(client: &Client, diagnosis: &mut Diagnosis) -> Result<()> {
    let entity = &client.config.entity;
    let about: Value = client.fetch(Call::ceph("version")).await?;
    let version = about["version"].as_str().and_then(|text| text.split(' ').nth(2));
    diagnosis.server = Some(format!("Ceph {}, as {entity}", version.unwrap_or_default()));
    diagnosis.address = Monitors::read(client).await?.addresses().join(" ");

    let places = pool::places(client).await?;
    if places.items.is_empty() && !places.gaps.is_empty() {
        diagnosis.missing_rights.push("osd 'profile rbd' on any pool, to manage images".into());
    }
    // The right to change users amounts to every right, so lacking it is only a finding.
    if unless_denied(client.find::<Value>(Call::ceph("auth get").operand(entity)).await)?.is_none()
    {
        diagnosis.findings.push("ceph_client resources would fail, without mon 'allow *'".into());
    }
    Ok(())
}
