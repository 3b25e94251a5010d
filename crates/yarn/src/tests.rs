use std::collections::BTreeMap;

use rota_model::Name;
use rota_model::config::{Config, Order, PoolConfig};

use crate::import;

/// The pools and the warnings that come of a file, as Windows would save it.
fn pools(xml: &str) -> (BTreeMap<Name, PoolConfig>, String) {
    let imported = import(format!("\u{feff}{xml}").replace('\n', "\r\n").as_bytes()).unwrap();
    (imported.toml.parse::<Config>().unwrap().pools, imported.warnings.join("\n"))
}

#[test]
fn fair_queues_keep_their_shares_and_their_access_rules() {
    let (pools, warnings) = pools(
        "<allocations><queue name='root'>
           <aclSubmitApps>boss </aclSubmitApps>
           <queue name='lab'>
             <weight>2.5</weight>
             <maxRunningApps>3</maxRunningApps>
             <aclSubmitApps>ann staff</aclSubmitApps>
             <queue name='gpu'>
               <minResources>2048 mb, 3vcores</minResources>
               <maxResources>vcores=8, memory-mb=50%</maxResources>
               <schedulingMode>FIFO</schedulingMode>
             </queue>
           </queue>
         </queue></allocations>",
    );
    assert_eq!(pools["lab"].weight, 2.5);
    let gpu = &pools["lab.gpu"];
    assert_eq!(gpu.order, Some(Order::Fifo));
    assert_eq!(gpu.min.floor().to_array(), [3000, 2048, 0]);
    assert_eq!(gpu.users, Some(vec!["ann".into(), "boss".into()]));
    assert_eq!(pools["default"].users, Some(Vec::new()));
    for left_out in ["maxRunningApps of lab", "groups staff", "50%"] {
        assert!(warnings.contains(left_out), "{warnings}");
    }
}

#[test]
fn a_capacity_acl_with_a_leading_space_names_no_user() {
    let property = |(name, value)| {
        let name = format!("\nyarn.scheduler.capacity.root.{name}");
        format!("<property><name>{name}</name><value>{value}</value></property>")
    };
    let settings = [
        ("queues", "default, b"),
        ("default.capacity", "70"),
        ("b.capacity", "30.0"),
        ("b.acl_submit_applications", " staff"),
        ("b.maximum-capacity", "40"),
    ];
    let (pools, warnings) =
        pools(&format!("<configuration>{}</configuration>", settings.map(property).concat()));
    assert_eq!(pools["default"].weight, 70.0);
    assert_eq!(pools["default"].users, None);
    assert_eq!(pools["b"].weight, 30.0);
    assert_eq!(pools["b"].users, Some(Vec::new()));
    assert!(warnings.contains("maximum-capacity of b"), "{warnings}");
}

#[test]
fn only_elements_count_as_nesting() {
    let is_too_deep = |content: String| {
        let xml = format!("<allocations>{content}</allocations>");
        import(xml.as_bytes()).is_err_and(|cause| cause.0.contains("nested too deeply"))
    };
    for flat in ["<!-- <a> -->", "<![CDATA[ <a> ]]>", "<?note <a> ?>", "<a b='>'/>"] {
        assert!(!is_too_deep(flat.repeat(300)), "{flat}");
    }
    for opening in ["<a>", "<a><!-- </a> -->", "<a><![CDATA[ </a> ]]>", "<a b='/>'>"] {
        assert!(is_too_deep(opening.repeat(300) + &"</a>".repeat(300)), "{opening}");
    }
}
