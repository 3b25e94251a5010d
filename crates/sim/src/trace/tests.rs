use std::io::Write;

use crate::trace::workload::{Job, Trace};

const SWF: &str = "; MaxProcs: 8
1 0 5 100 4 -1 -1 4 60 -1 1 7 1 -1 -1 -1 -1 -1
2 9 0 -1 2 -1 -1 2 60 -1 0 7 1 -1 -1 -1 -1 -1
";
const SACCT: &str = "JobID|User|Submit|Elapsed|Timelimit|NCPUS|ReqMem
7|ann|2026-01-05T09:00:00|1-00:00:05|UNLIMITED|4|2Gc
7.batch||2026-01-05T09:00:00|00:01:00||4|
";
const PODS: &str = "\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time,scheduled_time
a,2000,512,1,460,T4|A10,10,40,20
";
const SLS: &str = r#"{"job.start.ms": 5,
    "job.tasks": [{"container.start.ms": 6, "container.end.ms": 9, "count": 2}]}"#;
const EXPORT: &str = "job,user,pool,submitted_at,run_s,time_limit_s,cpus,memory_mib,gpus
3,ann,lab,2026-01-05T09:00:00Z,1.5,,1,0,0
3,ann,lab,2026-01-05T09:00:00Z,2,,1,0,0
";

fn jobs(file: impl AsRef<[u8]>) -> Vec<Job> {
    Trace::read(file.as_ref()).unwrap().jobs
}

fn error(file: &str) -> String {
    Trace::read(file.as_bytes()).err().unwrap().0
}

#[test]
fn each_format_gives_its_sizes_and_times() {
    let read = |file| -> Vec<_> {
        jobs(file)
            .into_iter()
            .map(|job| (job.shape.resources.amount.to_array(), job.runs))
            .collect()
    };
    assert_eq!(read(SWF), [([4000, 0, 0], vec![100_000])]);
    assert_eq!(read(SACCT), [([4000, 8192, 0], vec![86_405_000])]);
    assert_eq!(read(PODS), [([2000, 512, 460], vec![20_000])]);
    assert_eq!(read(SLS), [([1000, 1024, 0], vec![3, 3])]);
    assert_eq!(read(EXPORT), [([1000, 0, 0], vec![1500, 2000])]);
}

#[test]
fn a_file_saved_another_way_reads_the_same() {
    for file in [SWF, SACCT, PODS, SLS, EXPORT] {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(file.as_bytes()).unwrap();
        assert_eq!(jobs(gzip.finish().unwrap()), jobs(file));
        assert_eq!(jobs(format!("\u{feff}\r\n{}", file.replace('\n', "\r\n\r\n"))), jobs(file));
    }
    let resaved = PODS.replace(',', ";").replace("cpu_milli", "CPU_Milli");
    assert_eq!(jobs(format!("Pods of March\n{resaved}")), jobs(PODS));
    assert_eq!(jobs(SACCT.repeat(2)).len(), 2);
}

#[test]
fn a_bad_row_names_its_line() {
    for (file, start) in [
        (format!("{SWF}3 x\n"), "line 4: an SWF row is 18 numbers"),
        (SWF.replace(" 100 ", " long "), "line 2: field 4, the run time, is \"long\""),
        (format!("{PODS}\nb,many,1,0,0,,1,2,1\n"), "line 4"),
        (format!("{SACCT}8|ann|soon|01:00||4|\n"), "line 4: \"soon\" cannot be its Submit"),
        (format!("{SACCT}8|a|b|2026-01-05T09:00:00|01:00||4|\n"), "line 4: it has 8 cells"),
    ] {
        assert!(error(&file).starts_with(start), "{}", error(&file));
    }
}

#[test]
fn a_missing_column_is_named() {
    for (file, column) in [
        (SACCT, "JobID"),
        (SACCT, "Submit"),
        (SACCT, "Elapsed"),
        (SACCT, "NCPUS"),
        (PODS, "gpu_milli"),
        (PODS, "memory_mib"),
        (EXPORT, "submitted_at"),
        (EXPORT, "run_s"),
    ] {
        let message = error(&file.replacen(column, "other", 1));
        assert!(message.starts_with(&format!("its header has no column {column}")), "{message}");
    }
}

#[test]
fn swf_may_have_text_where_no_number_is_needed() {
    assert_eq!(jobs(SWF.replace("-1\n", "-1 batch \"two words\"\n")), jobs(SWF));
    assert_eq!(jobs(SWF.replace(" 7 1 ", " ann physics "))[0].user, "ann");
}

#[test]
fn a_part_of_a_short_trace_still_has_a_job() {
    for number in 1..=5 {
        let mut trace = Trace::read(SACCT.repeat(2).as_bytes()).unwrap();
        trace.keep_part(number, 5);
        assert_eq!(trace.jobs.len(), 1, "part {number}");
    }
}

#[test]
fn what_was_made_up_is_counted() {
    let trace = Trace::read(SWF.replace(" 4 60 ", " 4 -1 ").as_bytes()).unwrap();
    assert_eq!(trace.assumed["no time limit, so its run time is taken as one"], 1);
    assert_eq!(trace.skipped["no run time"], 1);
}

/// Whatever a user typed, and wherever its column stands, the jobs are those of the plain file.
#[test]
fn sacct_text_may_hold_bars_and_line_breaks() {
    let fixed = [
        ("JobID", "7"),
        ("User", "ann"),
        ("Submit", "2026-01-05T09:00:00"),
        ("Partition", "gpu"),
        ("Elapsed", "00:10:00"),
        ("NCPUS", "4"),
    ];
    let file_of = |columns: &[(&str, &str)]| {
        let (names, cells): (Vec<_>, Vec<_>) = columns.iter().copied().unzip();
        let row = cells.join("|");
        format!("{}\n{row}\n{row}\n", names.join("|"))
    };
    let expected = jobs(file_of(&fixed));
    for position in 0..=fixed.len() {
        for typed in [
            ("Constraints", "a100|h100|v100"),
            ("SubmitLine", "sbatch --wrap cat in | sort"),
            ("Comment", "first\n\nsecond\nthird"),
            ("SubmitLine", "sbatch --wrap cd /data\nls | wc\ndate"),
        ] {
            let mut columns = fixed.to_vec();
            columns.insert(position, typed);
            assert_eq!(jobs(file_of(&columns)), expected, "{columns:?}");
        }
    }

    let mut both = fixed.to_vec();
    both.insert(1, ("Constraints", "a|b"));
    both.insert(4, ("SubmitLine", "sbatch -C a|b\n job.sh"));
    assert_eq!(jobs(file_of(&both)), expected);
}
