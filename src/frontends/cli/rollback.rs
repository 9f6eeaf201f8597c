//! `tautline rollback`.

use super::args::Rollback;
use super::output::{self, Format, printable};
use super::progress;
use crate::documents::rollback::{self, Options, Outcome};
use crate::engine::Session;
use crate::model::Result;

pub async fn rollback(session: &Session, format: Format, arguments: Rollback) -> Result<u8> {
    format.refuse_puppet()?;
    let Rollback { snapshot, noop, force, target, timeout } = arguments;
    let options =
        Options { target, owner: None, force, how_to_force: "give --force", noop, timeout };
    let spinner = progress::spinner("rolling back", session.waits.clone());
    let outcome = rollback::run(session, &snapshot, &options).await;
    spinner.finish_and_clear();
    let outcome = outcome?;
    outcome.warnings.iter().for_each(output::warning);
    format.print(&outcome, || text(&outcome)).map(|()| 0)
}

fn text(Outcome { noop, outline, undo_command, .. }: &Outcome) -> String {
    let steps = String::from_iter(outline.steps.iter().map(|it| format!("  {}\n", printable(it))));
    match (noop, undo_command) {
        (true, _) => format!("Would do:\n{steps}"),
        (_, Some(command)) => format!("Done:\n{steps}To undo it: {}\n", printable(command)),
        (_, None) => format!("Done:\n{steps}Its undo snapshot has been removed.\n"),
    }
}
