//! What is lost with an object that another takes along.

use super::is_container;
use super::own::{TOKEN, content, data_among, finalizers, is_snapshot};
use crate::backends::kubernetes::api::{
    BuiltIn, CLAIMS, CONFIG_MAPS, Context, KindName, OBJECT_TYPE, Object, PODS, SECRETS,
};
use crate::backends::kubernetes::cluster::dependents::Dependent;
use crate::backends::kubernetes::cluster::references::TOKEN_ACCOUNT;
use crate::backends::kubernetes::cluster::{storage, users, view};
use crate::backends::kubernetes::ownership::managers::{self, Managers, is_personal};
use crate::model::{Key, Loss, LossKind, OnPurge, Ownership, Result, unless_denied};

/// ConfigMaps that a cluster puts into every namespace.
const INJECTED_MAPS: [&str; 3] =
    ["kube-root-ca.crt", "istio-ca-root-cert", "openshift-service-ca.crt"];

/// The field manager of Kubernetes' own controllers, in its usual distributions.
const CONTROL_PLANE: [&str; 3] = ["kube-controller-manager", "k3s", "kubelite"];

/// The field managers of a person who only changes an object.
const EDITS: [&str; 4] = ["kubectl-edit", "kubectl-patch", "kubectl-rollout", "kubectl-set"];

/// What is lost with something that goes along with `root`.
pub async fn of(context: &Context<'_>, root: &Object, dependent: &Dependent) -> Result<Vec<Loss>> {
    let (Dependent { object, is_contained, .. }, key) = (dependent, dependent.object.identity());
    if *is_contained && root.built_in() == BuiltIn::CustomResourceDefinition {
        let loss = Loss::foreign("it would take with it the object").of(key.path());
        return Ok(vec![loss.hint(declare_absent(&key))]);
    }
    let ownership = managers::ownership(object)?;
    let mut losses = held(context, dependent, &ownership);
    if !is_token(context, object).await? {
        losses.extend(data(context, root, dependent).await?);
        if losses.is_empty() {
            losses = undeclared(context, dependent, &ownership).await?;
        }
    }
    if !is_contained && !object.is(&CLAIMS) {
        losses.extend(users::losses(context, object).await?.into_iter().map(|it| retold(&key, it)));
    }
    Ok(losses)
}

fn lost(Dependent { object, is_contained, .. }: &Dependent, kind: LossKind, what: &str) -> Loss {
    let verb = if *is_contained { "it holds" } else { "it would take along" };
    let subject = format!("{} ({})", object.identity().path(), object.collection().kind);
    Loss::new(kind, format!("{verb} {what}")).of(subject)
}

/// A loss that was worded for the dependent's own removal.
fn retold(key: &Key, loss: Loss) -> Loss {
    Loss { clause: format!("{key} would go with it, and {}", loss.clause), ..loss }
}

/// The data that a dependent stands for, whoever made it.
async fn data(context: &Context<'_>, root: &Object, dependent: &Dependent) -> Result<Option<Loss>> {
    let (Dependent { object, is_contained, owners }, key) =
        (dependent, dependent.object.identity());
    let foreign = |what| lost(dependent, LossKind::Foreign, what);
    let custom = owners.iter().chain([&key]).rfind(|it| KindName::parse(&it.kind).is_custom());
    let operated = |what| match !is_contained && root.kind().is_custom() {
        // Naming a custom resource consents to what its operator has made for it.
        true => lost(dependent, LossKind::OwnData, what),
        false => Loss { hint: custom.map(declare_absent), ..foreign(what) },
    };
    let is_bound_claim =
        object.built_in() == BuiltIn::PersistentVolumeClaim && storage::is_bound(object)?;
    Ok(Some(match object.built_in() {
        _ if is_bound_claim && (*is_contained || !is_scratch_space(context, object).await?) => {
            foreign("the bound claim").of(key.path())
        }
        BuiltIn::PersistentVolume => foreign("the volume"),
        _ if is_container(object) => foreign("all that is in the object"),
        BuiltIn::Secret => operated("the values in the object"),
        _ if is_snapshot(object) => foreign("the data in the object"),
        BuiltIn::Other if finalizers(object).next().is_some() => {
            operated("what an operator manages for the object")
        }
        _ => return Ok(None),
    }))
}

/// What those lose who have marked a dependent as theirs, or as one to keep.
fn held(context: &Context<'_>, dependent: &Dependent, ownership: &Ownership) -> Vec<Loss> {
    let (object, mut losses) = (&dependent.object, Vec::new());
    let mut lose =
        |kind, what: &str| losses.push(lost(dependent, kind, &format!("{what}, the object")));
    for owner in ownership.owners().into_iter().filter(|owner| Some(*owner) != context.owner()) {
        lose(LossKind::Held, &format!("what the owner '{owner}' declares"));
    }
    // A controller copies marks to what it derives: from a template to pods, and from a Service to its Endpoints.
    let has_own_marks = (object.controller().is_none() && object.built_in() != BuiltIn::Endpoints)
        || object.kind().is_custom()
        || [&SECRETS, &CONFIG_MAPS, &CLAIMS].contains(&object.collection());
    if has_own_marks && ownership.is_kept {
        lose(LossKind::Foreign, "what is marked to be kept");
    }
    if has_own_marks && ownership.is_other_tools {
        lose(LossKind::Held, "what another tool's ApplySet has");
    }
    losses
}

/// What neither the declarant nor a controller could write again of a dependent: a stranger's part, or all of it.
async fn undeclared(
    context: &Context<'_>,
    dependent: &Dependent,
    ownership: &Ownership,
) -> Result<Vec<Loss>> {
    let (object, key) = (&dependent.object, dependent.object.identity());
    let managers = Managers::of(&object.value()?, None);
    let whose = match ownership.on_purge(context.declarant) {
        _ if is_derived(object, ownership, &managers) => return Ok(Vec::new()),
        OnPurge::Delete if data_among(object, managers.by_strangers()).is_leaf() => {
            return Ok(Vec::new());
        }
        OnPurge::Delete => {
            let own = whole(context, object).await?.as_ref().map_or(Ok(Vec::new()), content)?;
            let own = own.into_iter().filter(|it| it.kind == LossKind::OwnData);
            let foreign = |it| retold(&key, Loss { kind: LossKind::Foreign, ..it });
            return Ok(own.map(foreign).collect());
        }
        OnPurge::Release(_) if !ownership.is_created => "what Tautline didn't create, the object",
        _ if context.declarant.membership.is_some() => "what is no member, the object",
        _ if ownership.is_tracked() => "what another bundle or catalog declares, the object",
        _ => "someone else's object",
    };
    Ok(vec![lost(dependent, LossKind::Foreign, whose).hint(declare_absent(&key))])
}

fn declare_absent(key: &Key) -> String {
    format!("Declare {OBJECT_TYPE}[{}/{}] absent first", key.kind, key.path())
}

/// A dependent with more than its metadata.
async fn whole(context: &Context<'_>, object: &Object) -> Result<Option<Object>> {
    view::get(context, object.collection(), object.place()).await
}

async fn is_token(context: &Context<'_>, object: &Object) -> Result<bool> {
    let has_type = |secret: Object| secret.value().is_ok_and(|it| it["type"] == TOKEN);
    let may_be = object.is(&SECRETS) && object.annotation(TOKEN_ACCOUNT).is_some();
    Ok(may_be && whole(context, object).await?.is_some_and(has_type))
}

/// Whether a controller has made all that it holds, and could make it again.
fn is_derived(object: &Object, ownership: &Ownership, managers: &Managers) -> bool {
    let typed_data = data_among(object, managers.content(is_personal));
    let is_made = managers.content(|it| is_personal(it) && !EDITS.contains(&it)).is_leaf();
    // Anyone can name an owner, but operators and the kubelet do so without saying that they control the object.
    let mut owners = object.metadata().owner_references.iter().map(KindName::of_owner);
    let is_operated = owners.any(|it| it.is_custom() || it.built_in() == BuiltIn::Node);
    match object.built_in() {
        BuiltIn::ServiceAccount if object.name() == "default" => true,
        BuiltIn::ConfigMap if INJECTED_MAPS.contains(&object.name()) => true,
        BuiltIn::Endpoints if managers.content(|it| !CONTROL_PLANE.contains(&it)).is_leaf() => true,
        _ if object.kind().to_string() == "Lease.coordination.k8s.io" => true,
        _ if ownership.is_tracked() || !typed_data.is_leaf() => false,
        _ => object.controller().is_some() || (is_operated && is_made && !object.is(&CONFIG_MAPS)),
    }
}

/// Whether a claim is one of a pod's ephemeral volumes, which are meant to end with it.
pub async fn is_scratch_space(context: &Context<'_>, claim: &Object) -> Result<bool> {
    let Some(owner) = claim.controller().filter(|it| it.kind == "Pod") else { return Ok(false) };
    let pod = unless_denied(view::get(context, &PODS, (claim.namespace(), &owner.name)).await)?;
    Ok(pod.flatten().is_some_and(|pod| users::scratch_claims(&pod).contains(&claim.identity())))
}
