//! The pod and the secret of one node, and what a pod's status means.

use rota_model::provider::OuterState;
use serde_json::{Value, json};

use crate::program::with_last_lines;
use crate::provider::{NewNode, Provider, TICKET_VARIABLE};

const CLUSTER_LABEL: &str = "rota/cluster";
const PROVIDER_LABEL: &str = "rota/provider";
const TICKET_KEY: &str = "ticket";
/// What a pod gets beyond its tasks' grace period, to hand over their output.
const SECONDS_TO_LEAVE: u64 = 20;
/// The reasons with which a container waits until someone mends something.
const HOPELESS_REASONS: [&str; 4] =
    ["ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CreateContainerError"];

/// Picks the provider's pods by their labels.
pub(crate) fn selector(provider: Provider<'_>) -> String {
    format!("{CLUSTER_LABEL}={},{PROVIDER_LABEL}={}", provider.cluster_tag(), label_of(provider))
}

/// The provider's name as a label, which must end in a letter or a digit.
fn label_of(provider: Provider<'_>) -> &str {
    provider.name.trim_end_matches('-')
}

fn metadata(provider: Provider<'_>, node: &NewNode) -> Value {
    json!({
        "name": provider.outer_name(&node.name),
        "labels": { CLUSTER_LABEL: provider.cluster_tag(), PROVIDER_LABEL: label_of(provider) },
    })
}

pub(crate) fn secret(provider: Provider<'_>, node: &NewNode) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata(provider, node),
        "stringData": { TICKET_KEY: node.ticket.to_string() },
    })
}

pub(crate) fn manifest(provider: Provider<'_>, node: &NewNode) -> anyhow::Result<Value> {
    let config = provider.config;
    let mut size = json!({ "cpu": format!("{}m", config.cpus.0) });
    if let Some(memory) = config.memory {
        size["memory"] = json!(format!("{}Mi", memory.0));
    }
    if config.gpus > 0 {
        size["nvidia.com/gpu"] = json!(config.gpus.to_string());
    }
    let ticket =
        json!({ "secretKeyRef": { "name": provider.outer_name(&node.name), "key": TICKET_KEY } });
    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "spec": {
            "automountServiceAccountToken": false,
            "terminationGracePeriodSeconds": provider.kill_grace.as_secs() + SECONDS_TO_LEAVE,
            "containers": [{
                "name": "agent",
                "image": config.image,
                "command": provider.agent_command(node),
                "env": [{ "name": TICKET_VARIABLE, "valueFrom": ticket }],
                "resources": { "requests": size, "limits": size },
                "terminationMessagePolicy": "FallbackToLogsOnError",
            }],
        },
    });
    merge(&mut pod, serde_json::to_value(&config.pod)?);
    // A pod that was started again would find its ticket spent.
    merge(
        &mut pod,
        json!({ "metadata": metadata(provider, node), "spec": { "restartPolicy": "Never" } }),
    );
    Ok(pod)
}

/// Tables are merged by key, and lists by their entries' names. Any other value replaces the old.
fn merge(old: &mut Value, new: Value) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            for (key, value) in new {
                merge(old.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(old), Value::Array(new))
            if new.iter().all(|entry| entry["name"].is_string()) =>
        {
            for entry in new {
                match old.iter_mut().find(|known| known["name"] == entry["name"]) {
                    Some(known) => merge(known, entry),
                    None => old.push(entry),
                }
            }
        }
        (old, new) => *old = new,
    }
}

pub(crate) fn state(pod: &Value) -> OuterState {
    let status = &pod["status"];
    let mut containers = status["containerStatuses"].as_array().into_iter().flatten();
    let agent =
        &containers.find(|container| container["name"] == "agent").unwrap_or(&Value::Null)["state"];
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let ended = |what: String, detail: &Value| OuterState::Ended {
        cause: with_last_lines(what, detail.as_str().unwrap_or_default().as_bytes()),
    };
    if let Some(code) = agent["terminated"]["exitCode"].as_i64() {
        return ended(
            format!("its agent has ended with code {code}"),
            &agent["terminated"]["message"],
        );
    }
    if status["phase"] == "Failed" || status["phase"] == "Succeeded" {
        return ended("its pod has ended".to_owned(), &status["message"]);
    }
    let waiting = text(&agent["waiting"]["reason"]);
    if let Some(reason) = waiting.as_deref().filter(|reason| HOPELESS_REASONS.contains(reason)) {
        return ended(format!("its pod cannot start ({reason})"), &agent["waiting"]["message"]);
    }
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let unscheduled = conditions
        .find(|condition| condition["type"] == "PodScheduled" && condition["status"] == "False");
    OuterState::Alive { reason: waiting.or_else(|| text(&unscheduled?["message"])) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_providers_own_fields_join_those_of_the_agents_container() {
        let mut pod =
            json!({ "containers": [{ "name": "agent", "env": [{ "name": "A" }], "args": ["x"] }] });
        merge(
            &mut pod,
            json!({ "containers": [{ "name": "agent", "env": [{ "name": "B" }], "args": ["y"] }] }),
        );
        let env = json!([{ "name": "A" }, { "name": "B" }]);
        assert_eq!(pod, json!({ "containers": [{ "name": "agent", "env": env, "args": ["y"] }] }));
    }
}
