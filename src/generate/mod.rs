//! Text that is generated from the types: the module's Ruby files, and Puppet manifests.

mod data_type;
pub mod manifest;
mod ruby;

use std::path::PathBuf;

pub use data_type::data_type;

use crate::registry;

/// Every generated file of the Puppet module, by its path from the module's root.
pub fn module_files() -> Vec<(PathBuf, String)> {
    let files = registry::all().iter().flat_map(|resource_type| {
        let name = resource_type.name();
        [
            (format!("lib/puppet/type/{name}.rb").into(), ruby::type_file(*resource_type)),
            (format!("lib/puppet/provider/{name}/{name}.rb").into(), ruby::provider_file(name)),
        ]
    });
    files.chain([("lib/puppet_x/tautline/version.rb".into(), ruby::version_file())]).collect()
}
