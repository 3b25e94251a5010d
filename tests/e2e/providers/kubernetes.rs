//! The Kubernetes provider, against a real API server. The test stands in for the kubelet.

use serde_json::Value;

use super::support::{kill_manager, provider, start_manager, until_all_is_given_back, until_error};
use crate::failover::start_etcd;
use crate::namespaces::is_in_private_network;
use crate::support::{AWAIT_GO, Background, Rota, until};

const GUIDE: &str = include_str!("../../../docs/kubernetes.md");
const KUBECTL: &str = "kubectl --kubeconfig admin.yaml --namespace lab";

fn kubeconfig(token: &str) -> String {
    format!(
        "{{ apiVersion: v1, kind: Config, current-context: own,
            clusters: [{{ name: own, cluster: {{ server: 'https://localhost:6443', certificate-authority: certificates/apiserver.crt }} }}],
            users: [{{ name: own, user: {{ token: '{token}' }} }}],
            contexts: [{{ name: own, context: {{ cluster: own, user: own }} }}] }}"
    )
}

/// Leaves `manager.yaml` with a login that has no rights yet.
fn start_api_server(rota: &Rota) -> [Background; 2] {
    let etcd = start_etcd(rota, "127.0.0.1:2379", "127.0.0.1:2380");
    rota.write("tokens.csv", "secret,admin,1,system:masters");
    rota.write("admin.yaml", kubeconfig("secret"));
    rota.ok("openssl genrsa -out accounts.key 2048");
    let server = rota.background(
        "exec kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates \
         --bind-address 0.0.0.0 --authorization-mode RBAC --token-auth-file tokens.csv \
         --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
         --service-account-issuer https://localhost --service-cluster-ip-range 10.10.0.0/24 2>api-server",
    );
    rota.until_ok(&format!("{KUBECTL} get --raw /readyz"));
    rota.ok(&format!("{KUBECTL} create namespace lab; {KUBECTL} create serviceaccount default"));
    rota.ok(&format!("{KUBECTL} create serviceaccount rota"));
    rota.write("manager.yaml", kubeconfig(&rota.ok(&format!("{KUBECTL} create token rota"))));
    [server, etcd]
}

fn objects(rota: &Rota, kind: &str) -> Vec<Value> {
    let listing: Value = rota.ok(&format!("{KUBECTL} get {kind} -o json")).parse().unwrap();
    listing["items"].as_array().unwrap().clone()
}

/// Runs a pod's command, with the variable that it takes from its secret.
fn run_pod(rota: &Rota, pod: &Value) -> Background {
    let container = &pod["spec"]["containers"][0];
    let variable = &container["env"][0];
    let (name, key) = (
        &variable["valueFrom"]["secretKeyRef"]["name"],
        &variable["valueFrom"]["secretKeyRef"]["key"],
    );
    let value =
        rota.ok(&format!("{KUBECTL} get secret {name} -o jsonpath={{.data.{key}}} | base64 -d"));
    let words = container["command"].as_array().unwrap().iter().map(Value::to_string);
    let command = words.collect::<Vec<_>>().join(" ");
    rota.background(&format!(
        "export {}={value}; unset ROTA_HOME; exec {command} 2>>pods.log",
        variable["name"]
    ))
}

#[test]
#[ignore = "needs root, iproute2, openssl, etcd, kube-apiserver and kubectl"]
fn pods_come_and_go_with_only_the_rights_that_the_guide_grants() {
    if !is_in_private_network() {
        return;
    }
    let rota = Rota::new();
    let _servers = start_api_server(&rota);
    let config = format!(
        "[providers.pods]\nkind = 'kubernetes'\nimage = 'rota'\nnamespace = 'lab'\nkubeconfig = '{}'
         cpus = 2\nmemory = '1G'\nmax_nodes = 2\nidle_exit = '2s'\npod.spec.nodeSelector.disk = 'fast'",
        rota.path("manager.yaml").display()
    );
    start_manager(&rota, &config);
    let job =
        rota.ok(&format!("rota submit --array 1-20 -- sh -c '{AWAIT_GO}; echo $ROTA_TASK_ID'"));
    until_error(&rota, "is forbidden");

    let manifest = GUIDE.split("```yaml").nth(1).unwrap().split("```").next().unwrap();
    rota.write("rights.yaml", manifest);
    rota.ok(&format!("{KUBECTL} apply -f rights.yaml; rota config reload"));
    until(|| objects(&rota, "pods").len() == 2);
    kill_manager(&rota);
    let pods = objects(&rota, "pods");
    assert_eq!(pods[0]["spec"]["nodeSelector"]["disk"], "fast");
    assert_eq!(pods[0]["spec"]["containers"][0]["resources"]["limits"]["memory"], "1Gi");
    assert!(!Value::from(pods.clone()).to_string().contains("rota1_"));
    let _agents: Vec<_> = pods.iter().map(|pod| run_pod(&rota, pod)).collect();
    until(|| provider(&rota)["nodes"] == 2);
    assert_eq!(objects(&rota, "pods").len(), 2);
    rota.ok(&format!("touch go; rota wait {job}"));

    until_all_is_given_back(&rota);
    assert!(objects(&rota, "pods").is_empty() && objects(&rota, "secrets").is_empty());
    assert_eq!(rota.ok(&format!("rota logs {job}")), rota.ok("seq 20"));

    rota.ok("rota submit -- true");
    until(|| !objects(&rota, "pods").is_empty());
    let waiting = "{name: agent, image: rota, imageID: '', ready: false, restartCount: 0, state: {waiting: {reason: ImagePullBackOff}}}";
    let pod = &objects(&rota, "pods")[0]["metadata"]["name"];
    rota.ok(&format!("{KUBECTL} patch pod {pod} --subresource status -p \"status: {{containerStatuses: [{waiting}]}}\""));
    until_error(&rota, "ImagePullBackOff");
}
