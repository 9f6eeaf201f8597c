//! `ceph_client`: a user, its caps and its key.

mod access;
mod caps;
mod grammar;
pub mod view;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use self::caps::Caps;
use super::call::Call;
use super::client::{Client, Context};
use super::monitors::Monitors;
use super::names::entity;
use super::{DEFAULT_TIMEOUT, config};
use crate::model::{
    Change, Descriptor, Ensure, Error, ErrorKind, Export, Found, Listing, Loss, LossKind, Plan,
    Projection, REDACTED, Relations, ResourceType, Result, Secret, Transition, Verdict,
};
use crate::support::rbd::key::{self, KeyType};
use crate::support::rbd::{self, USER_PREFIX};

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
    /// The user's key, as `ceph-authtool --gen-print-key` makes one. Without it, one is made at
    /// creation. A new one replaces the old at once, so it takes `force` while a client is signed in.
    key: Option<Secret>,
    /// The key's cipher; `aes` at creation, which any kernel can use. Ceph 20.2.4 and later also know `aes256k`, which
    /// needs Linux 7.0 on the nodes. Without `key`, a user that has the other type gets a new key.
    key_type: Option<KeyType>,
}

pub struct Wanted {
    name: String,
    entity: String,
    caps: Caps,
    key: Option<Secret>,
    key_type: Option<KeyType>,
}

/// An entry of `ceph auth ls`.
#[derive(Clone, Deserialize)]
pub struct User {
    entity: String,
    pub key: Secret,
    /// A second key, which takes the place of the first once it is used.
    pending_key: Option<Secret>,
    caps: Caps,
}

impl User {
    fn projection(entity: &str, key: Secret, caps: Caps) -> Option<Projection> {
        Some(Arc::new(Self { entity: entity.into(), key, pending_key: None, caps }))
    }
}

type Calls = Vec<Call>;

pub struct CephClient;

#[async_trait(?Send)]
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
        if let Some((actual, _)) = key
            .as_ref()
            .and_then(|it| KeyType::of(it.expose()))
            .zip(spec.key_type)
            .filter(|(a, b)| a != b)
        {
            return Err(Error::at(
                "key",
                format!("is of the type {actual}, which contradicts key_type"),
            )
            .hint("Make one with `ceph-authtool --gen-print-key --key-type TYPE`"));
        }
        Ok(Wanted { name: name.into(), entity, caps, key, key_type: spec.key_type })
    }

    fn relations(&self, wanted: &Wanted) -> Relations {
        Relations { may_lock_out: true, ..config::relations(rbd::user_key(&wanted.name)) }
    }

    fn secrets(&self, _: &Wanted, live: Option<&User>) -> Vec<String> {
        Vec::from_iter(live.map(|user| user.key.expose().into()))
    }

    async fn read(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<User>> {
        read(context.client, &wanted.entity).await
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
        let export = Export::new(
            name,
            json!({ "caps": granted(live.caps.clone()), "key_type": KeyType::of(live.key.expose()) }),
        )?;
        Ok(Export { columns: ["mon", "osd", "mgr", "mds"].map(column).into(), ..export })
    }

    async fn plan(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        transition: Transition<'_, User>,
    ) -> Result<Verdict<Calls>> {
        match transition {
            Transition::Create => create(context, wanted).await.map(Verdict::from),
            Transition::Update(live) | Transition::Replace(live) => {
                update(context, wanted, live).await
            }
            Transition::Delete(live) => remove(context, wanted, live).await.map(Verdict::from),
        }
    }

    async fn apply(&self, context: &Context<'_>, _: &Wanted, calls: Calls) -> Result<Found<User>> {
        for call in calls {
            // Another run may have just created the user, with a key of its own making.
            context.client.write(call).await.map_err(|error| {
                match error.message.contains("exists but") {
                    true => error.with_kind(ErrorKind::Conflict),
                    false => error,
                }
            })?;
        }
        Ok(Found::Unknown)
    }
}

async fn read(client: &Client, entity: &str) -> Result<Option<User>> {
    let found = client.find(Call::ceph("auth get").operand(entity)).await?;
    Ok(found.map(|[user]: [User; 1]| user))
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
    let lines: String = lines.collect();
    format!("[{entity}]\nkey = {}\n{lines}", key.expose()).into()
}

/// Refuses caps that Ceph wouldn't take, and warns of those that would grant nothing.
fn check_caps(context: &Context<'_>, daemon: &str, text: &str) -> Result<()> {
    grammar::check(daemon, text)?;
    caps::doubts(text).into_iter().for_each(|doubt| context.warnings.add(doubt));
    Ok(())
}

/// The key to give a user that has `old`, if it isn't to keep that.
async fn new_key(
    context: &Context<'_>,
    wanted: &Wanted,
    old: Option<&Secret>,
) -> Result<Option<Secret>> {
    let Wanted { entity, key, key_type, .. } = wanted;
    let declared = key.as_ref().and_then(|key| KeyType::of(key.expose())).or(*key_type);
    // Ceph's own choice may be one that the nodes' kernels can't use.
    let Some(kind) = declared.or(old.is_none().then_some(KeyType::Aes)) else { return Ok(None) };
    // Ceph would take such a key, and then not let it sign in.
    let monitors = Monitors::of(context).await?;
    if !monitors.allows(kind) {
        let hint = match monitors.allowed_keys().map(|all| all.join(",")) {
            Some(all) if declared.is_none() => format!(
                "Allow it with `ceph mon set auth_allowed_ciphers {all},{kind}`, or declare key_type => 'aes256k' if all nodes have Linux 7.0"
            ),
            Some(all) => format!(
                "Give it a key of an allowed type ({all}), or allow this one with `ceph mon set auth_allowed_ciphers {all},{kind}`"
            ),
            None => "Give it an aes key, the only type before Ceph 20.2.4".into(),
        };
        return Err(Error::refused(format!(
            "{entity} couldn't sign in: the cluster allows no key of the type {kind}"
        ))
        .hint(hint));
    }
    let new = match (key, old.map(Secret::expose)) {
        (Some(key), Some(old)) if key.expose() == old => return Ok(None),
        (None, Some(old)) if KeyType::of(old) == Some(kind) => return Ok(None),
        (Some(key), _) => key.clone(),
        (None, _) => kind.generate()?,
    };
    context.warnings.conceal(vec![new.expose().into()]);
    if kind == KeyType::Aes256k && key_type.is_none() {
        context.warnings.add(format!("{entity} gets an aes256k key, with which only Linux 7.0 and later can map an image. Declare key_type to choose"));
    }
    Ok(Some(new))
}

async fn create(context: &Context<'_>, wanted: &Wanted) -> Result<Plan<Calls>> {
    let caps = granted(wanted.caps.clone());
    caps.iter().try_for_each(|(daemon, text)| check_caps(context, daemon, text))?;
    if !caps.contains_key("mon") {
        context.warnings.add(format!("{} can't sign in without caps for mon", wanted.entity));
    }
    let key = new_key(context, wanted, None).await?;
    let mut call = with_caps("auth add", &wanted.entity, &caps);
    if let Some(key) = &key {
        call = call.keyring(keyring(&wanted.entity, key, &Caps::new()));
    }
    let plan = Plan::new(vec![call], access::by_creation(context, wanted, &caps).await?);
    Ok(Plan { projection: key.and_then(|key| User::projection(&wanted.entity, key, caps)), ..plan })
}

async fn update(context: &Context<'_>, wanted: &Wanted, live: &User) -> Result<Verdict<Calls>> {
    let (mut changes, mut caps, mut losses) = (Vec::new(), live.caps.clone(), Vec::new());
    let mut may_lock_out = false;
    for (daemon, new) in &wanted.caps {
        let old = live.caps.get(daemon).map_or("", String::as_str);
        if caps::mean_the_same(old, new) {
            continue;
        }
        if !caps::covers(new, old) {
            let action = format!("take caps for {daemon} from");
            losses.extend(access::to_cluster(context, wanted, &live.caps, &action)?);
            may_lock_out |= ["mon", "osd"].contains(&daemon.as_str());
        }
        let set = |text| Some(text).filter(|text: &&str| !text.is_empty());
        set(new).map(|new| check_caps(context, daemon, new)).transpose()?;
        changes.push(Change::new(format!("caps.{daemon}"), set(old), set(new)));
        caps.insert(daemon.clone(), new.clone());
    }
    let (caps, key) = (granted(caps), new_key(context, wanted, Some(&live.key)).await?);
    // Ceph takes that only as an empty cap, which puts the whole cluster into HEALTH_ERR.
    if caps.is_empty() && (key.is_some() || !changes.is_empty()) {
        return Err(Error::refused("Ceph can't change a user and leave it without any caps")
            .hint("Give it some, or remove it with ensure => absent"));
    }
    if live.caps.values().any(String::is_empty) && changes.is_empty() {
        let entity = &wanted.entity;
        context.warnings.add(format!("{entity} has an empty cap, which Ceph reports as AUTH_BAD_CAPS. Give it caps, or remove it"));
    }
    // `auth caps` and `auth import` both replace all caps. Only `auth caps` validates them.
    let mut calls = Vec::from_iter(
        (!changes.is_empty()).then(|| with_caps("auth caps", &wanted.entity, &caps)),
    );
    if may_lock_out {
        losses.extend(access::by_caps(context, wanted, &live.caps, &caps).await?);
    }
    if let Some(key) = &key {
        losses.extend(access::to_cluster(context, wanted, &live.caps, "change the key of")?);
        losses.extend(access::by_key(context, wanted, &live.caps, key).await?);
        calls.push(Call::ceph("auth import").keyring(keyring(&wanted.entity, key, &caps)));
        changes.push(Change::new("key", REDACTED, REDACTED));
        let [from, to] = [&live.key, key].map(|it| KeyType::of(it.expose()));
        changes.extend((from != to).then(|| Change::new("key_type", from, to)));
    }
    let projection = User::projection(&wanted.entity, key.unwrap_or(live.key.clone()), caps);
    Ok(Plan { projection, ..Plan::new(calls, losses) }.changing(changes))
}

async fn remove(context: &Context<'_>, wanted: &Wanted, live: &User) -> Result<Plan<Calls>> {
    let own = access::to_cluster(context, wanted, &live.caps, "remove")?;
    let key = Loss::new(LossKind::SecretValue, "its key may have no other copy");
    let plan = Plan::new(vec![Call::ceph("auth rm").operand(&wanted.entity)], own);
    Ok(plan.losing(access::by_removal(context, wanted, &live.caps).await?).losing([key]))
}
