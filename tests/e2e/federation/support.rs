//! A router over real clusters. The user is `daemon`, since a router never acts for root.

use crate::support::{Background, Rota, free_address, until};

const MEMBER: &str =
    "admins = ['daemon']\nkill_grace = '200ms'\n[slots.by_cpus]\n1 = { map = 1, reduce = 1 }";

/// A router and its members. The default home is logged in to the router, as an admin.
pub(crate) struct Federation {
    pub(crate) rota: Rota,
    /// Where the router listens.
    address: String,
    /// The lines of the router's configuration that give the members' tickets.
    pub(super) members: String,
    /// More options for `rota router`.
    pub(super) options: String,
    pub(super) router: Option<Background>,
}

impl Federation {
    /// Each member is given by its name and its options. Member `a` has the one node `a1`.
    pub(crate) fn start(members: &[(&str, &str)], policy: &str) -> Self {
        let rota = Rota::new();
        rota.write("member.toml", MEMBER);
        rota.ok("chmod 777 .");
        let start = |(name, options): &(&str, &str)| {
            let options = format!("--listen {} --cpus 2 {options}", free_address());
            let ticket = rota.ok(&format!(
                "export ROTA_HOME={name}; rota up --detach --config member.toml --name {name}1 {options}
                 rota invite --router-for daemon"
            ));
            format!("members.{name}.ticket = '{ticket}'\n")
        };
        let members = members.iter().map(start).collect();
        let mut federation =
            Self { rota, address: free_address(), members, options: String::new(), router: None };
        federation.configure(policy);
        federation.restart();
        federation.rota.ok("rota login $(ROTA_HOME=router rota invite --user daemon --admin)");
        federation
    }

    pub(super) fn configure(&self, policy: &str) {
        self.rota.write("router.toml", format!("{}{policy}", self.members));
    }

    pub(super) fn restart(&mut self) {
        self.router = None;
        let line = format!(
            "ROTA_HOME=router exec rota router --config router.toml --listen {} {} 2>>router.log",
            self.address, self.options
        );
        self.router = Some(self.rota.background(&line));
        self.rota.until_ok("ROTA_HOME=router rota members | grep -w up");
    }

    pub(crate) fn until_all_up(&self) {
        until(|| self.rota.rows("members").iter().all(|member| member["state"] == "up"));
    }

    pub(super) fn until_member(&self, name: &str, state: &str) {
        let is_so = |member: &serde_json::Value| member["name"] == name && member["state"] == state;
        until(|| self.rota.rows("members").iter().any(is_so));
    }

    /// Runs a line at one member, as its own admin.
    pub(super) fn at(&self, member: &str, line: &str) -> String {
        self.rota.ok(&format!("export ROTA_HOME={member}; {line}"))
    }

    /// The pid of a member's manager.
    pub(super) fn manager_of(&self, member: &str) -> String {
        let status: serde_json::Value = self.at(member, "rota status --json").parse().unwrap();
        status["manager"]["pid"].to_string()
    }

    /// How many of the job's tasks last ran at each member.
    pub(super) fn spread<const N: usize>(&self, job: u64, members: [&str; N]) -> [usize; N] {
        let tasks = self.rota.rows(&format!("tasks {job}"));
        let nodes = || tasks.iter().filter_map(|task| task["node"].as_str());
        members.map(|member| nodes().filter(|node| node.starts_with(member)).count())
    }
}
