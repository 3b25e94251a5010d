//! For the ProviderActor.

use rota_lifecycle::provision;
use rota_model::JobId;
use rota_model::provider::ProviderView;
use rota_model::view::Explanation;

use crate::actor_messages;
use crate::request::Reply;

/// What the ProviderActor can be told or asked.
pub(crate) enum ToProviders {
    Provisioner(provision::Input),
    List(Reply<Vec<ProviderView>>),
    /// Adds to the scheduler's explanation what the providers are doing for the job.
    Explain(JobId, Explanation, Reply<Explanation>),
}

actor_messages!(ToProviders);
