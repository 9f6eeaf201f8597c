//! A bundle of disks, whose record is its ID on the server.

use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::from_value;

use super::disk::{Client, WIRE};
use crate::engine::{
    AnyBackend, AnyType, Bundle, Checked, Common, Declaration, Inventory, Lookup, Members, Record,
    Session, Survey, Update,
};
use crate::model::{
    Attributes, BundleName, Descriptor, Export, Key, Listing, Membership, Relations, Result, lock,
};
use crate::support::input::Checker;

#[derive(Deserialize, JsonSchema)]
struct Spec {
    /// Each member's attributes, by its name.
    disks: Option<Attributes>,
}

#[derive(Default)]
pub struct BundleType(OnceLock<Descriptor>, OnceLock<Result<Checker>>);

#[async_trait(?Send)]
impl AnyType for BundleType {
    fn name(&self) -> &str {
        "bundle"
    }

    fn backend(&self) -> &'static dyn AnyBackend {
        &PhantomData::<Client>
    }

    fn descriptor(&self) -> &Descriptor {
        self.0.get_or_init(|| {
            Descriptor::new::<Spec>("", Duration::from_secs(60)).owned().parameters(&["disks"])
        })
    }

    fn is_bundle(&self) -> bool {
        true
    }

    fn check_schema(&self, title: &str, attributes: Attributes) -> Result<Common> {
        Common::validate(self.descriptor(), &self.1, title, attributes)
    }

    fn resolve(self: Arc<Self>, common: Common) -> Result<Checked> {
        let reader = common.spec::<Spec>()?.disks.map(|disks| {
            let member = |(name, it)| Declaration::new("disk", name, from_value(it).unwrap());
            let declarations = Vec::from_iter(disks.into_iter().map(member));
            let members =
                move || Members { declarations: declarations.clone(), ..Members::default() };
            Box::new(move |_: &_, known: Option<u64>| Ok(known.is_none().then(&members))) as _
        });
        let id = format!("{:?} {}", common.owner, common.name);
        let inventory = Box::new(BundleName { name: common.name.clone(), id });
        let bundle = Bundle { common, prunes: true, files: Vec::new(), reader, inventory };
        Ok(Checked::Bundle(bundle.into()))
    }

    async fn list(&self, _: Lookup<'_>) -> Result<Listing<Export>> {
        Ok(Listing::default())
    }
}

fn with_records<T>(action: impl FnOnce(&mut BTreeSet<String>) -> T) -> T {
    WIRE.with_borrow(|wire| action(&mut lock(&wire.as_ref().unwrap().0).bundles))
}

#[async_trait(?Send)]
impl Inventory for BundleName {
    async fn show(&self, _: &Session) -> Result<Option<Export>> {
        Ok(with_records(|all| all.contains(&self.id)).then(Export::default))
    }

    async fn survey(&self, session: &Session, declared: &[&Relations], _: bool) -> Result<Survey> {
        let mut disks = session.connect::<Client>("default").await?.client.all().await?;
        disks.retain(|name, disk| {
            disk.holders.iter().any(|it| it.bundle.as_ref() == Some(self))
                && !declared.iter().any(|it| it.identity.name == *name)
        });
        let removals =
            disks.keys().map(|name| Declaration::new("disk", name, Attributes::new()).removal());
        let exists = with_records(|all| all.contains(&self.id));
        let membership =
            Membership { bundle: self.clone(), former_id: None, has_run: BTreeMap::new() };
        let former_members = Vec::from_iter(removals).into();
        let (is_too_wide, doubts, denials, unseen) = Default::default();
        Ok(Survey {
            membership,
            exists,
            is_complete: exists,
            is_too_wide,
            doubts,
            former_members,
            denials,
            unseen,
        })
    }

    async fn record(
        &self,
        _: &Session,
        Update { change, noop, .. }: Update<'_>,
    ) -> Result<Vec<Key>> {
        with_records(|all| match change {
            _ if noop => false,
            Record::Remove => all.remove(&self.id),
            _ => all.insert(self.id.clone()),
        });
        Ok(Vec::new())
    }

    async fn missing_rights(&self, _: &Session) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}
