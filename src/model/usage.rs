//! What the things of one back end need of another, as a Kubernetes volume needs a Ceph image.

use super::{Key, Projection};

/// A question to the back ends that depend on another.
#[derive(Clone, Copy, Default)]
pub struct Inquiry<'a> {
    /// The thing whose dependents are wanted, if not all are. An answer may hold others too.
    pub subject: Option<&'a Key>,
    /// Whether something may be destroyed on the strength of the answer, which then has to be fresh.
    pub is_for_destruction: bool,
}

/// A live thing that depends on another back end, whether or not any manifest declares it.
#[derive(Clone)]
pub struct Usage {
    /// It ends once the run removes any of these.
    pub keys: Vec<Key>,
    /// The dependent thing's name in quotes, for messages.
    pub holder: String,
    /// Its target, if that differs from the target of the resource that asks.
    pub elsewhere: Option<String>,
    /// What it needs, in a form on which the two back ends agree.
    pub details: Projection,
}

impl Usage {
    pub fn new(keys: Vec<Key>, holder: String, details: Projection) -> Self {
        Self { keys, holder, elsewhere: None, details }
    }
}

impl std::fmt::Display for Usage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.holder)?;
        self.elsewhere.iter().try_for_each(|target| write!(formatter, " on target '{target}'"))
    }
}

/// The answers of all servers to an [`Inquiry`].
#[derive(Default)]
pub struct Usages {
    pub items: Vec<Usage>,
    /// How many servers there were to ask.
    pub servers: usize,
    /// Each server that couldn't be asked and why, as a clause.
    pub unasked: Vec<String>,
    /// The less likely places in which a server that answered let the credentials not look.
    pub gaps: Vec<String>,
    /// What else may have been missed, though nothing shows it.
    pub warnings: Vec<String>,
}

/// A target whose server of another back end a resource may depend on.
pub struct Supplier {
    pub target: String,
    /// Whether it is the resource's own target.
    pub is_own: bool,
    /// Whether the run declares the thing in question there.
    pub is_declared: bool,
}

/// What tells whether two targets lead to one server.
#[derive(Clone, Debug)]
pub struct ServerId {
    pub address: String,
    /// What the server itself is known by, if it has that and shows it.
    pub uid: Option<String>,
}

impl ServerId {
    pub fn is(&self, other: &Self) -> bool {
        match (&self.uid, &other.uid) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => self.address == other.address,
        }
    }
}
