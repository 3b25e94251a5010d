//! The variables that lead a rank to its node's server.
//!
//! They are written without OpenPMIx, so that the library is loaded only if a rank turns out to
//! need it.

use rota_model::Name;
use rota_model::step::Mpi;

/// One world, as the ranks on one node know it.
#[derive(Clone, Debug)]
pub struct Address {
    /// It is the same on all its nodes, and no other world has it.
    pub world: String,
    pub node: Name,
    /// The server's port on the loopback address.
    pub port: u16,
}

/// PMIx clients of each version look for the server under their own name.
const PMIX_SERVERS: [&str; 5] = [
    "PMIX_SERVER_URI2",
    "PMIX_SERVER_URI21",
    "PMIX_SERVER_URI3",
    "PMIX_SERVER_URI4",
    "PMIX_SERVER_URI41",
];

/// What one rank of `size` is started with.
pub fn variables(
    protocols: Mpi,
    Address { world, node, port }: &Address,
    rank: u32,
    size: u32,
) -> Vec<(&'static str, String)> {
    let mut variables = Vec::new();
    if matches!(protocols, Mpi::Auto | Mpi::Pmi) {
        variables.extend([("PMI_PORT", format!("127.0.0.1:{port}")), ("PMI_ID", rank.to_string())]);
    }
    // Programs that do not use MPI also take these to mean that they are part of an MPI job.
    if protocols == Mpi::Pmi {
        variables.extend([("PMI_RANK", rank.to_string()), ("PMI_SIZE", size.to_string())]);
    }
    if matches!(protocols, Mpi::Auto | Mpi::Pmix) {
        let server = format!("{PMIX_SERVER_NAME}.0;tcp4://127.0.0.1:{port}");
        variables.extend(PMIX_SERVERS.map(|name| (name, server.clone())));
        variables.extend([
            ("PMIX_NAMESPACE", world.clone()),
            ("PMIX_RANK", rank.to_string()),
            ("PMIX_HOSTNAME", pmix_host(node)),
            // Open MPI 4 takes itself to be alone unless it knows who has launched it.
            ("OMPI_MCA_schizo", "^orte".to_owned()),
            ("PMIX_SECURITY_MODE", "native".to_owned()),
            ("PMIX_GDS_MODULE", "hash".to_owned()),
            ("PMIX_BFROP_BUFFER_TYPE", "PMIX_BFROP_BUFFER_NON_DESC".to_owned()),
        ]);
    }
    variables
}

/// The namespace of the PMIx server itself.
pub(crate) const PMIX_SERVER_NAME: &str = "rota-server";

/// A node's name for PMIx, which would cut it off at a dot.
pub(crate) fn pmix_host(node: &str) -> String {
    node.replace(['.', ';', '[', ']'], "-")
}
