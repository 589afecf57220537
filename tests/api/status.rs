//! The status page.

use crate::rig::*;

/// The text between the tags, with single blanks.
fn text(html: &str) -> String {
    let pieces = html.split('<').map(|piece| piece.split_once('>').map_or(piece, |(_, text)| text));
    Vec::from_iter(pieces.flat_map(str::split_whitespace)).join(" ")
}

fn section<'a>(page: &'a str, tag: &str) -> &'a str {
    let (_, rest) = page.split_once(&format!("<{tag}>")).unwrap_or_default();
    rest.split_once(&format!("</{tag}>")).unwrap_or_default().0
}

fn rows(rig: &Rig) -> Vec<String> {
    let page = rig.scheduler.status_html();
    section(&page, "tbody").split("<tr>").skip(1).map(text).collect()
}

#[test]
fn the_header_says_what_the_server_is_doing() {
    let rig = Rig::new();
    let header = || text(section(&rig.scheduler.status_html(), "header"));
    rig.advance(10);
    drop(rig.scheduler.request());
    rig.advance(90);
    drop(rig.scheduler.throttle(0.0));
    assert_eq!(header(), "Background work quiet No traffic for 1 min 30 s.");
    assert!(rig.scheduler.status_html().contains("There are no tasks."));

    let _requests =
        [rig.scheduler.request(), rig.scheduler.request(), rig.scheduler.light_request()];
    let _throttle = rig.scheduler.throttle(0.125);
    rig.advance(3);
    assert_eq!(
        header(),
        "Background work busy 2 requests in flight, with no break for 3 s. That leaves out 1 light request. \
         throttled Work may have 12.5% of the time."
    );
    rig.scheduler.finish(ZERO);
    assert!(header().ends_with("The scheduler is shutting down, and starts no new run."));
}

#[test]
fn each_task_has_a_row_and_those_that_need_attention_come_first() {
    let rig = Rig::with(Scheduler::builder().max_pause(HOUR));
    let _request = rig.scheduler.request();
    rig.task("later").after(2 * HOUR).spawn(rig.quick()).unwrap();
    let recovers = rig.job(|_, call| if call == 1 { Err("offline".into()) } else { Ok(()) });
    rig.task("sooner").every(secs(25)).spawn(recovers).unwrap();
    rig.task("paused").after(HOUR).spawn(rig.quick()).unwrap().pause();
    rig.task("held").when_idle(secs(30), HOUR).spawn(rig.quick()).unwrap();
    rig.task("gone").spawn(|_| panic!("boom")).unwrap();
    rig.task("failing").every(secs(40)).spawn(rig.fails()).unwrap();
    rig.task("done").spawn(rig.quick()).unwrap();
    let scan = |ctx: &Context| {
        ctx.progress(250, 1000);
        Ok(ctx.checkpoint()?)
    };
    rig.task("scan").spawn(scan).unwrap();
    rig.advance(60);

    assert_eq!(
        rows(&rig),
        [
            "scan #8 running giving way 250 of 1,000 1 run",
            "failing #6 failure 1 waiting in 20 s failed 20 s ago took 0 ms 1 run 1 failure",
            "gone #5 boom failed panicked 1 min ago took 0 ms 1 run 1 failure",
            "held #4 held needs 30 s without traffic due 1 min ago 59 min of max_wait left",
            "paused #3 paused in 59 min",
            "sooner #2 Earlier: offline waiting in 15 s completed 10 s ago took 0 ms 2 runs 1 failure",
            "later #1 waiting in 1 h 59 min",
        ]
    );
    let page = rig.scheduler.status_html();
    assert!(page.contains(r#"<progress value="250" max="1000">"#));
    assert_eq!(text(section(&page, "dl")), "running 1 failed 2 held 1 paused 1 waiting 2");
}

#[test]
fn the_latest_hundred_failures_stay_for_a_week() {
    let rig = Rig::new();
    for number in 1..=150 {
        rig.task("a")
            .after(secs(number))
            .spawn(move |_| Err(format!("error {number}").into()))
            .unwrap();
    }
    rig.advance(150);
    let shown = rows(&rig);
    assert_eq!(shown.len(), 100);
    assert!(shown[0].starts_with("a #150 error 150 failed"));
    rig.advance(7 * 86_400 - 10);
    assert_eq!(rows(&rig).len(), 10);
}

#[test]
fn names_and_errors_stay_text() {
    const HOSTILE: &str = "</th><script>alert(\"x\")</script><img src=x onerror='y'>&lt;\0\x1b";
    let rig = Rig::new();
    rig.task(HOSTILE).every(secs(1)).spawn(|_| Err(HOSTILE.into())).unwrap();
    rig.task(HOSTILE).spawn(|_| panic!("{HOSTILE}")).unwrap();
    rig.advance(1);
    let page = rig.scheduler.status_html();
    assert_eq!(page.matches("&#60;script&#62;alert(&#34;x&#34;)").count(), 4);
    assert_eq!(page.matches(r"&#38;lt;\u{0}\u{1b}").count(), 4);
    for markup in ["<script", "<img", "<form", "<a ", "://"] {
        assert!(!page.contains(markup), "{markup}");
    }
}

#[test]
fn past_300_kb_tasks_are_only_counted_and_no_crowd_hides_a_failure() {
    for (name, crowd) in [(String::new(), 20_000), ("<é>".repeat(10_000), 500)] {
        let rig = Rig::new();
        let _request = rig.scheduler.request();
        for _ in 0..crowd {
            let task = rig.scheduler.task(&rig.cancel, name.clone());
            task.when_idle(ZERO, NEVER).spawn(|_| Ok(())).unwrap();
        }
        rig.task("backup").spawn(|_| Err("&".repeat(1 << 20).into())).unwrap();
        rig.settle();
        let (page, rows) = (rig.scheduler.status_html(), rows(&rig));
        assert!((290_000..=300_000).contains(&page.len()), "{} bytes", page.len());
        assert!(rows[0].starts_with("backup"));
        let rest = format!("And {} more tasks, not shown.", crowd + 1 - rows.len());
        assert!(page.replace(',', "").contains(&rest.replace(',', "")));
    }
}

#[test]
fn a_task_that_ends_while_the_page_is_made_is_not_counted_as_left_out() {
    let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while let Ok(task) = scheduler.task(&cancel, "a").after(HOUR).spawn(|_| Ok(())) {
                task.cancel();
            }
        });
        let is_wrong = (0..3000).any(|_| scheduler.status_html().contains("not shown"));
        cancel.cancel();
        assert!(!is_wrong);
    });
}
