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
    // MPICH 5 refuses to guess when it is offered both. Earlier releases have this as their default.
    if protocols == Mpi::Auto {
        variables.push(("MPIR_CVAR_PMI_VERSION", "1".to_owned()));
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

#[cfg(test)]
mod tests {
    use rota_protocol::step::MPI_VARIABLES;

    use super::*;

    fn names(protocols: Mpi) -> Vec<&'static str> {
        let address = Address { world: "1.0".to_owned(), node: "n1".into(), port: 7000 };
        variables(protocols, &address, 0, 2).into_iter().map(|(name, _)| name).collect()
    }

    #[test]
    fn mpich_is_told_which_protocol_to_speak_only_if_it_is_offered_two() {
        assert!(names(Mpi::Auto).contains(&"MPIR_CVAR_PMI_VERSION"));
        assert!(!names(Mpi::Pmix).contains(&"MPIR_CVAR_PMI_VERSION"));
    }

    #[test]
    fn what_a_rank_submits_inherits_none_of_its_variables() {
        for name in [Mpi::Auto, Mpi::Pmi, Mpi::Pmix].into_iter().flat_map(names) {
            assert!(MPI_VARIABLES.contains(&name), "{name}");
        }
    }
}
