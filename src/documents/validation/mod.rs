//! Finds mistakes without a server: in the files that `apply` takes, in Hiera data, and in compiled
//! catalogs.

mod catalog;
mod cycles;
mod defined;
mod hiera;
mod signature;
mod site;
#[cfg(test)]
mod tests;

use super::declarations::Inputs;
use super::foreign;
use crate::backends::kubernetes::objects::documents;
use crate::engine::{Problem, Run, Session};
use crate::model::{Error, Result};
use crate::support::input::{STANDARD_INPUT, Source};

#[derive(Debug, Default)]
pub struct Findings {
    /// How many resources were checked.
    pub resources: usize,
    pub errors: Vec<Problem>,
    pub warnings: Vec<String>,
}

impl Findings {
    /// Checks declarations that make one run.
    pub fn of_inputs(session: &Session, inputs: &Inputs) -> Self {
        let problems = Run::new(session, inputs.declarations.clone()).problems().into_iter();
        let errors = problems.map(|problem| {
            let error = inputs.locate(problem.index, problem.error);
            Problem { error, ..problem }
        });
        let (resources, warnings) = (inputs.declarations.len(), inputs.warnings.clone());
        Self { resources, errors: errors.collect(), warnings }
    }

    /// Checks each catalog alone, the Hiera data as its levels, and all other files as one run.
    pub fn of_sources(session: &Session, sources: Vec<Source>) -> Result<Self> {
        let (mut findings, mut levels, mut others) = (Self::default(), Vec::new(), Vec::new());
        let (registry, mut passed_over) = (&session.registry, Vec::new());
        for source in sources.into_iter().map(catalog::without_log) {
            if source.is_hcl() {
                others.push((source, true));
                continue;
            }
            // Hiera too reads only a file's first document.
            let (index, first) = source.documents()?.into_iter().next().unwrap_or_default();
            if first.is_null() && source.name() == STANDARD_INPUT {
                return Err(Error::invalid("standard input is empty")
                    .hint("See whether the command before it has failed"));
            } else if first["resources"].is_array() && first["edges"].is_array() {
                findings.add(catalog::check(session, source.name(), first)?);
            } else if hiera::is_data(&first) {
                levels.push(hiera::Level::read(registry, source, index, first)?);
            } else {
                let mut entries = first.as_object().into_iter().flatten();
                let declares = documents::is_object(&first)
                    || foreign::is_volume_spec(&first)
                    || entries.clone().any(|(key, _)| site::is_own(registry, key));
                let slip =
                    entries.find(|(key, it)| it.is_object() && site::resembles_type(registry, key));
                if !declares && let Some((key, _)) = slip {
                    passed_over
                        .push(format!("{}: {key} isn't checked, as it is no type", source.name()));
                }
                others.push((source, declares));
            }
        }
        let mut inputs = Inputs::default();
        // If there is Hiera data, a file that declares none of our types is taken for Hiera data too,
        // and skipped.
        others.retain(|(_, declares)| *declares || levels.is_empty());
        others.into_iter().try_for_each(|(source, _)| inputs.add_source(registry, source))?;
        findings.warnings.extend(passed_over);
        findings.add(hiera::check(session, &levels));
        findings.add(Self::of_inputs(session, &inputs));
        Ok(findings)
    }

    fn add(&mut self, other: Self) {
        self.resources += other.resources;
        self.errors.extend(other.errors);
        self.warnings.extend(other.warnings);
    }
}
