//! Headers, and the rows around the readings.

use super::*;

#[test]
fn a_header_that_changes_is_followed() {
    let start = "time,inlet,outlet\n2024-05-01 10:00:00,20.5,61.0\n";
    for change in [
        "time,outlet,inlet\n2024-05-01 10:01:00,61.2,20.6\n",
        "inlet,time\n20.6,2024-05-01 10:01:00\n",
        "time,flow,inlet,outlet\n2024-05-01 10:01:00,3,20.6,61.2\n",
    ] {
        for flags in ["", UTC] {
            let imported = import(format!("{start}{change}"), flags)
                .whole()
                .noted("line 3: the header changes");
            assert_eq!(cell(&imported.objects[1], "inlet"), "20.6");
            assert_eq!(imported.ids, ["1", "2"]);
        }
    }
}

#[test]
fn rows_under_a_narrow_header_are_read_though_most_are_under_a_wider_one() {
    let file = "time,inlet\n2024-05-01 10:00:00,20.5\ntime,inlet,flow\n".to_owned()
        + &"2024-05-01 10:01:00,20.6,3\n".repeat(3);
    for flags in ["", UTC] {
        assert_eq!(
            column(&file, flags, "inlet"),
            ["20.5", "20.6", "20.6", "20.6"]
        );
    }
}

#[test]
fn rows_under_another_tables_header_are_not_read_by_the_first() {
    let file = "time,inlet,outlet\n2024-05-01 10:00:00,20.5,61.0\n2024-05-01 10:01:00,20.6,61.0\n\
        when,speed,load\n2024-05-01 10:01:00,900,3\n";
    import(file, UTC).stops(2, "--header-line 4");
    import(file, "").stops(0, "line 1 or on line 4");
    assert_eq!(column(file, "--header-line 4", "speed"), ["900"]);
}

#[test]
fn a_preamble_with_decimal_commas_does_not_hide_the_tabs() {
    let file = "LabVIEW Measurement\t\nSeparator\tTab\nDecimal_Separator\t,\n***End_of_Header***\t\n\
        Channels\t2\t\t\nX0\t0,0000000000000000E+0\t0,0000000000000000E+0\t\n\
        Delta_X\t2,500000E-4\t2,500000E-4\t\n***End_of_Header***\t\t\t\nX_Value\tForce\tTravel\tComment\n";
    let rows = (1..=6).map(|n| format!("\t0,5{n}2345\t1,2{n}2345\n"));
    let file = file.to_owned() + &rows.collect::<String>();
    for flags in ["", "--delimiter tab --header-line 9", "--header-line 9"] {
        let objects = objects(&file, flags);
        assert_eq!(objects.len(), 6);
        assert_eq!(
            objects[0],
            r#"{"Comment":null,"Force":0.512345,"Travel":1.212345,"X_Value":null}"#
        );
    }
    import(file.replace("LabVIEW", "Other"), "").stops(0, "--header-line");
}

#[test]
fn a_long_preamble_is_not_taken_for_the_table() {
    let file = "Setting,Value\nRate,10\nGain,2\nRange,5\nFilter,0\nn,a,b\n1,2,3\n";
    import(file, "").stops(0, "line 1 or on line 6");
    assert_eq!(objects(file, "--id {n}"), [r#"{"a":2,"b":3,"n":1}"#]);
}

#[test]
fn rows_of_units_are_no_readings() {
    let file = r#""TOA5","Yard","CR1000","1","OS","CPU:yard.CR1","1","Min10"
"TIMESTAMP","RECORD","AirT","Wind"
"TS","RN","Deg C","m/s"
"","","Avg","Avg"
"2024-05-01 10:00:00",1,11.5,3.1
"2024-05-01 10:10:00",2,"NAN",3.4
"2024-05-01 10:20:00",3,11.7,3.2
"#;
    for flags in ["", "--header-line 2", "--time TIMESTAMP --time-zone UTC"] {
        assert_eq!(column(file, flags, "AirT"), ["11.5", r#""NAN""#, "11.7"]);
        assert_eq!(
            column(file.repeat(2), flags, "RECORD"),
            ["1", "2", "3", "1", "2", "3"]
        );
    }
    for units in ["[s],[°C]", "s,°C", "(s),(K)"] {
        assert_eq!(objects(format!("t,temp\n{units}\n1,2\n3,4\n"), "").len(), 2);
    }
}

#[test]
fn a_row_that_may_be_units_needs_a_flag() {
    let file = "tag,level\nname,fathoms\nT1,2\nT2,4\n";
    import(file, "--id {tag}").stops(
        0,
        "give --data-line 3 to skip it, or --data-line 2 to keep it",
    );
    assert_eq!(
        import(file, "--id {tag} --data-line 3").whole().ids,
        ["T1", "T2"]
    );
    assert_eq!(objects(file, "--id {tag} --data-line 2").len(), 3);
    assert_eq!(
        objects("tag,level\nPump,n/a\nT1,2\nT2,4\n", "--id {tag}").len(),
        3
    );
}

#[test]
fn a_total_is_no_reading() {
    let rows = "time;kWh\n01.05.2024 10:00;1,5\n01.05.2024 11:00;2,5\n";
    for flags in ["", UTC] {
        for total in [
            "Total;4,0",
            "Summe:;4,0",
            "Max;2,5",
            "Total for the day;4,0",
        ] {
            let imported = import(format!("{rows}{total}\n"), flags);
            assert_eq!(
                imported.whole().noted("line 4: skipped a total").ids.len(),
                2
            );
        }
        let unknown = import(format!("{rows}Iomlán;4,0\n"), flags);
        assert_eq!((unknown.ids.len(), unknown.refusals.len()), (2, 1));
    }

    let undated = "tag,kWh\nA,1\nB,2\nTotal,3\n";
    import(undated, "").stops(2, "--totals");
    assert_eq!(objects(undated, "--totals skip").len(), 2);
    let statistics = "tag,kWh\nA,1\nB,2\nMin,1\nMax,2\nAverage,1.5\n";
    import(statistics, "").stops(2, "--totals");
    assert_eq!(objects(statistics, "--totals skip").len(), 2);
    assert_eq!(objects(undated, "--totals keep").len(), 3);
    assert_eq!(
        objects("tag,time,v\nTotal,2024-05-01 10:00,3\n", UTC).len(),
        1
    );
}

#[test]
fn a_footer_is_skipped_with_a_note() {
    let rows = "\"VarName\";\"TimeString\";\"VarValue\";\"Validity\"\n\"T1\";\"13.05.2024 10:00:00\";12;1\n";
    for flags in ["", "--time TimeString --time-zone UTC"] {
        for footer in ["\"$RT_COUNT$\";2;;", "\"$RT_COUNT$\";2", "# end of export"] {
            let imported = import(format!("{rows}{footer}\n"), flags);
            assert_eq!(imported.whole().noted("line 3: skipped").ids, ["1"]);
        }
    }
    assert_eq!(
        objects("time,v\n2024-05-01,1\n2024-05-02,2\n2 rows selected\n", UTC).len(),
        2
    );
}

#[test]
fn a_file_without_a_header_takes_its_names_from_a_flag() {
    let file = "0;2024.05.01 08:45;9.875\n1;2024.05.01 09:00;6.8125\n";
    import(file, "").stops(0, "--columns");
    assert_eq!(
        objects(file, &format!("--columns n,time,temp {UTC}")),
        [
            r#"{"n":0,"temp":9.875,"time":"2024-05-01 08:45:00"}"#,
            r#"{"n":1,"temp":6.8125,"time":"2024-05-01 09:00:00"}"#
        ]
    );
    assert_eq!(
        objects("x,y\n1,2\n", "--columns a,b --header-line 1"),
        [r#"{"a":1,"b":2}"#]
    );
}

#[test]
fn columns_of_one_name_are_numbered() {
    let imported = import("time,Temp,Temp\n2024-05-01 10:00:00,7.0,3.1\n", "")
        .whole()
        .noted("Temp_2");
    assert_eq!(
        imported.objects,
        [r#"{"Temp":7.0,"Temp_2":3.1,"time":"2024-05-01 10:00:00"}"#]
    );
    assert_eq!(
        objects("a,a,a_2\n1,2,3\n", ""),
        [r#"{"a":1,"a_2":3,"a_3":2}"#]
    );
}

#[test]
fn short_rows_are_filled_only_on_request() {
    let file = "a,b,c\n1,2\n3,4\n";
    assert!(import(file, "").refusals[0].contains("--short-rows"));
    assert_eq!(column(file, "--short-rows", "c"), ["null", "null"]);
}

#[test]
fn a_doubtful_header_stops_the_import() {
    let titled = "Site,Hamburg\n\na,b\n1,2\n3,4";
    import(titled, "").stops(0, "--header-line");
    assert_eq!(column(titled, "--header-line 3", "a"), ["1", "3"]);
    import("a,b\n1,2", "--time c").stops(0, "no column \"c\"");
}
