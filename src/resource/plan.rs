//! What a type is asked to plan, and its answer.

use super::Change;

/// The move from what is live to what is declared.
#[derive(Debug)]
pub enum Transition<'a, Live> {
    Create,
    /// The plan lists every difference, immutable ones too.
    Update(&'a Live),
    /// Asked for only after an update showed an immutable change and `replace` is set.
    Replace(&'a Live),
    Delete(&'a Live),
}

impl<'a, Live> Transition<'a, Live> {
    /// The same transition for one variant of `Live`.
    pub fn narrow<Part>(self, part: impl Fn(&'a Live) -> Option<&'a Part>) -> Transition<'a, Part> {
        let narrowed = match self {
            Self::Create => None,
            Self::Update(live) => part(live).map(Transition::Update),
            Self::Replace(live) => part(live).map(Transition::Replace),
            Self::Delete(live) => part(live).map(Transition::Delete),
        };
        narrowed.unwrap_or(Transition::Create)
    }
}

/// A write, with what the user should know about it.
#[derive(Debug)]
pub struct Plan<Write> {
    /// The differences. The engine fills them in for a creation or replacement that lists none.
    pub changes: Vec<Change>,
    /// Why the write needs `force`, each as a clause: "it is bound to claim default/db".
    pub hazards: Vec<String>,
    /// The steps of a write that takes several.
    pub steps: Vec<String>,
    /// Whether this resource can also change what the descriptor lists as immutable.
    pub all_in_place: bool,
    pub write: Write,
}

impl<Write> Plan<Write> {
    pub fn new(write: Write) -> Self {
        Self {
            changes: Vec::new(),
            hazards: Vec::new(),
            steps: Vec::new(),
            all_in_place: false,
            write,
        }
    }

    /// An update, or `None` if nothing differs.
    pub fn update(changes: Vec<Change>, write: Write) -> Option<Self> {
        (!changes.is_empty()).then(|| Self { changes, ..Self::new(write) })
    }

    pub fn map<Other>(self, wrap: impl FnOnce(Write) -> Other) -> Plan<Other> {
        let Self { changes, hazards, steps, all_in_place, write } = self;
        Plan { changes, hazards, steps, all_in_place, write: wrap(write) }
    }

    pub fn hazards(mut self, hazards: impl IntoIterator<Item = String>) -> Self {
        self.hazards.extend(hazards);
        self
    }
}
