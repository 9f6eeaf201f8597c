//! What a resource type is: the trait, the values that pass through it, and the rules for loss and
//! ownership. No I/O happens here.

mod baseline;
mod change;
mod context;
mod descriptor;
mod diagnosis;
mod error;
mod escapes;
mod finding;
mod former;
mod judge;
mod key;
mod ledger;
mod loss;
mod memo;
mod ownership;
mod plan;
mod redact;
mod relations;
mod resource_type;
mod schema;
mod secret;
pub mod sensitive;
mod usage;
mod values;

pub use baseline::{Baseline, Digester, Sighting, declared_part};
pub use change::{Change, Changes, Checked};
pub use context::{Context, Purpose, Warnings};
pub use descriptor::{Attribute, Descriptor, Misuse, Role};
pub use diagnosis::{Diagnosis, Need};
pub use error::{Error, ErrorKind, Result, did_you_mean, enumerate, unless, unless_denied};
pub use finding::{Code, Finding, Health, Server, Severity};
pub use former::{FormerSecrets, scalars, values_at};
pub use judge::{Case, Fate, Judgement, Reason, judge, judge_set};
pub use key::{Key, short_hash};
pub use ledger::{Effect, Intent, Ledger, StandingUser, Step};
pub use loss::{Loss, LossKind, NO_LOSS};
pub use memo::{Memo, lock};
pub use ownership::{
    BundleName, Declarant, DeclarationFacts, Holder, Membership, OTHER_TOOL, OnPurge, Ownership,
    bundle_key, check_owner, is_label_word,
};
pub use plan::{Lease, Plan, Projection, Transition, Verdict};
pub use redact::Secrets;
pub use relations::{Relations, Tier};
pub use resource_type::{
    Ambiguous, Capabilities, Exclusive, Lock, Owned, Release, ResourceType, Rights, SecondLook,
};
pub use schema::{alternatives, holds_secret, is_secret, json_types, schema_of};
pub use secret::{REDACTED, Secret};
pub use usage::{Inquiry, ServerId, Supplier, Usage, Usages};
pub use values::{Attributes, Ensure, Export, Found, Listing};
