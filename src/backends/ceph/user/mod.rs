//! `ceph_client`: a user, its caps and its key.

mod caps;

use std::collections::BTreeMap;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use self::caps::Caps;
use super::call::Call;
use super::client::{Client, Context};
use super::names::{USER_PREFIX, entity};
use super::{DEFAULT_TIMEOUT, config, key, volumes};
use crate::model::{
    Change, Descriptor, Ensure, Error, Export, Found, Listing, Loss, LossKind, NO_LOSS, Plan,
    REDACTED, Relations, ResourceType, Result, Secret, Transition, Verdict,
};
use crate::support::rbd;

const EXAMPLE: &str = "
ceph_client { 'kube':
  ensure => present,
  caps   => { 'mon' => 'profile rbd', 'osd' => 'profile rbd pool=kube' },
  key    => Sensitive(lookup('ceph_key')),
}";

/// A Ceph user, such as the one that a volume mounts its image as.
///
/// Tautline never removes or weakens the user that it signs in as, nor changes that user's key.
#[derive(Deserialize, JsonSchema)]
pub struct Spec {
    /// What the user may do, by daemon. A daemon that is left out keeps its caps, and `''` takes
    /// them away. Spacing, quotes and the order of grants make no difference.
    caps: Option<caps::Declared>,
    /// The user's key, as `ceph-authtool --gen-print-key` makes one. Without it, Ceph makes one at
    /// creation. A new one replaces the old at once, though open sessions go on.
    key: Option<Secret>,
}

pub struct Wanted {
    name: String,
    entity: String,
    caps: Caps,
    key: Option<Secret>,
}

/// An entry of `ceph auth ls`.
#[derive(Clone, Deserialize)]
pub struct User {
    entity: String,
    key: Secret,
    caps: Caps,
}

type Calls = Vec<Call>;

pub struct CephClient;

#[async_trait]
impl ResourceType for CephClient {
    type Client = Client;
    type Spec = Spec;
    type Wanted = Wanted;
    type Live = User;
    type Write = Calls;

    const CONDITIONAL_WRITES: bool = false;

    fn descriptor(&self) -> Descriptor {
        Descriptor::new::<Spec>("The user's name, without `client.`.", DEFAULT_TIMEOUT)
            .never_secret(&["caps"])
            .example(EXAMPLE)
    }

    fn resolve(&self, name: &str, _: Ensure, spec: Spec) -> Result<Wanted> {
        let entity = entity("name", name)?;
        let caps = spec.caps.unwrap_or_default().check()?;
        let key = spec.key.map(|key| key::check("key", &key)).transpose()?;
        Ok(Wanted { name: name.into(), entity, caps, key })
    }

    fn relations(&self, wanted: &Wanted) -> Relations {
        config::relations(rbd::user_key(&wanted.name))
    }

    fn secrets(&self, _: &Wanted, live: Option<&User>) -> Vec<String> {
        Vec::from_iter(live.map(|user| user.key.expose().into()))
    }

    async fn read(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<User>> {
        let found = context.client.find(Call::ceph("auth get").operand(&wanted.entity)).await?;
        Ok(found.map(|[user]: [User; 1]| user))
    }

    async fn read_many(&self, context: &Context<'_>, all: &[&Wanted]) -> Result<Vec<Found<User>>> {
        if all.len() < 2 {
            return Ok(Vec::new());
        }
        let users = users(context.client).await?;
        let by_entity: BTreeMap<&str, &User> = users.iter().map(|it| (&*it.entity, it)).collect();
        let found = all.iter().map(|wanted| by_entity.get(&*wanted.entity).copied().cloned());
        Ok(found.map(Found::from).collect())
    }

    async fn list(&self, context: &Context<'_>, _: Spec) -> Result<Listing<User>> {
        let mut listing = Listing::default();
        for user in users(context.client).await? {
            match user.entity.strip_prefix(USER_PREFIX).map(|name| entity("name", name)) {
                Some(Ok(_)) => listing.items.push(user),
                Some(Err(_)) => listing.gaps.push(format!("{:?} can't be a title", user.entity)),
                None => {}
            }
        }
        Ok(listing)
    }

    fn export(&self, live: &User) -> Result<Export> {
        let name = live.entity.strip_prefix(USER_PREFIX).unwrap_or_default();
        let column = |daemon| (daemon, live.caps.get(daemon).cloned().unwrap_or_default());
        let export = Export::new(name, json!({ "caps": granted(live.caps.clone()) }))?;
        Ok(Export { columns: ["mon", "osd", "mgr", "mds"].map(column).into(), ..export })
    }

    async fn plan(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        transition: Transition<'_, User>,
    ) -> Result<Verdict<Calls>> {
        match transition {
            Transition::Create => Ok(create(context, wanted).into()),
            Transition::Update(live) | Transition::Replace(live) => update(context, wanted, live),
            Transition::Delete(_) => remove(context, wanted).await.map(Verdict::from),
        }
    }

    async fn apply(&self, context: &Context<'_>, _: &Wanted, calls: Calls) -> Result<Found<User>> {
        for call in calls {
            context.client.write(call).await?;
        }
        Ok(Found::Unknown)
    }
}

async fn users(client: &Client) -> Result<Vec<User>> {
    #[derive(Deserialize)]
    struct Dump {
        auth_dump: Vec<User>,
    }
    client.fetch(Call::ceph("auth ls")).await.map(|dump: Dump| dump.auth_dump)
}

fn granted(mut caps: Caps) -> Caps {
    caps.retain(|_, text| !text.is_empty());
    caps
}

fn with_caps(command: &'static str, entity: &str, caps: &Caps) -> Call {
    let call = Call::ceph(command).operand(entity);
    caps.iter().fold(call, |call, (daemon, text)| call.operand(daemon).operand(text))
}

fn keyring(entity: &str, key: &Secret, caps: &Caps) -> Secret {
    // Escaped and not quoted, because Ceph's parser ends a value at `;` or `#` even inside quotes.
    let escape = |c: char| c.is_ascii_punctuation().then_some('\\').into_iter().chain([c]);
    let lines = caps.iter().map(|(daemon, text)| {
        let text: String = text.replace('\n', " ").chars().flat_map(escape).collect();
        format!("caps {daemon} = {text}\n")
    });
    let lines: String = if caps.is_empty() { "caps mon = \"\"\n".into() } else { lines.collect() };
    format!("[{entity}]\nkey = {}\n{lines}", key.expose()).into()
}

fn create(context: &Context<'_>, wanted: &Wanted) -> Plan<Calls> {
    let caps = granted(wanted.caps.clone());
    caps.values().flat_map(|text| caps::doubts(text)).for_each(|it| context.warnings.add(it));
    if !caps.contains_key("mon") {
        context.warnings.add(format!("{} can't sign in without caps for mon", wanted.entity));
    }
    let mut call = with_caps("auth add", &wanted.entity, &caps);
    if let Some(key) = &wanted.key {
        call = call.keyring(format!("[{}]\nkey = {}\n", wanted.entity, key.expose()).into());
    }
    Plan::new(vec![call], NO_LOSS)
}

fn update(context: &Context<'_>, wanted: &Wanted, live: &User) -> Result<Verdict<Calls>> {
    let (mut changes, mut caps, mut loss) = (Vec::new(), live.caps.clone(), None);
    for (daemon, new) in &wanted.caps {
        let old = live.caps.get(daemon).map_or("", String::as_str);
        if caps::mean_the_same(old, new) {
            continue;
        }
        if !caps::covers(new, old) {
            loss = check_loss(context, wanted, &format!("take caps for {daemon} from"))?;
        }
        caps::doubts(new).into_iter().for_each(|doubt| context.warnings.add(doubt));
        let set = |text| Some(text).filter(|text: &&str| !text.is_empty());
        changes.push(Change::new(format!("caps.{daemon}"), set(old), set(new)));
        caps.insert(daemon.clone(), new.clone());
    }
    let new_key = wanted.key.as_ref().filter(|key| key.expose() != live.key.expose());
    let (caps, mut calls) = (granted(caps), Vec::new());
    // `auth caps` and `auth import` both replace all caps. Only `auth caps` validates them, and only
    // `auth import` can leave a user with none.
    if !changes.is_empty() && !caps.is_empty() {
        calls.push(with_caps("auth caps", &wanted.entity, &caps));
    }
    if new_key.is_some() || caps.is_empty() {
        let keyring = keyring(&wanted.entity, new_key.unwrap_or(&live.key), &caps);
        calls.push(Call::ceph("auth import").keyring(keyring));
    }
    if new_key.is_some() {
        loss = check_loss(context, wanted, "change the key of")?;
        changes.push(Change::new("key", REDACTED, REDACTED));
    }
    Ok(Plan::new(calls, loss).changing(changes))
}

async fn remove(context: &Context<'_>, wanted: &Wanted) -> Result<Plan<Calls>> {
    let is_admin = check_loss(context, wanted, "remove")?;
    let volumes = volumes::losses(context, |mount| mount.user.as_ref() == Some(&wanted.name));
    let key = Loss::new(LossKind::SecretValue, "its key may have no other copy");
    let plan = Plan::new(vec![Call::ceph("auth rm").operand(&wanted.entity)], is_admin);
    Ok(plan.losing(volumes.await?).losing([key]))
}

/// Judges a change that can lock a user out. For `client.admin` it needs `force`. For the user that
/// Tautline signs in as it is refused, because no later run could undo it.
fn check_loss(context: &Context<'_>, wanted: &Wanted, action: &str) -> Result<Option<Loss>> {
    let Wanted { name, entity, .. } = wanted;
    if context.client.config.entity == *entity {
        let problem = format!("refusing to {action} {entity}, as Tautline signs in as that user");
        let hint = "Manage it through a target that signs in as another";
        return Err(Error::refused(problem).hint(hint));
    }
    Ok((name == "admin").then(|| Loss::in_use("it is the cluster's administrator")))
}
