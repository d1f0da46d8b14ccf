//! Files as people save them give the clean file's result, or a message with the line.

use std::path::Path;

use veilram_error::Result;
use veilram_input::{Amounts, Dialect, Edges, Encoding, Numbers, OddRow, Preferences};

const PLAIN: &Dialect = &Dialect {
    encoding: None,
    has_no_header: false,
    sheet: None,
    skip: Vec::new(),
    keep: Vec::new(),
};

fn headless() -> Dialect {
    Dialect { has_no_header: true, ..Dialect::default() }
}

fn read<T>(bytes: impl AsRef<[u8]>, reader: impl Fn(&Path) -> Result<T>) -> Result<T> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), bytes).unwrap();
    reader(file.path())
}

#[track_caller]
fn refuses<T>(text: &str, cause: &str, reader: impl Fn(&Path) -> Result<T>) {
    let message = read(text, reader).err().expect(text).to_string();
    assert!(message.contains(cause), "{message}");
}

#[track_caller]
fn pairs(
    bytes: impl AsRef<[u8]>,
    dialect: &Dialect,
    columns: Option<[&str; 2]>,
) -> Vec<[String; 2]> {
    let edges = read(bytes, |path| Edges::read(path, dialect, columns)).unwrap();
    assert!(edges.names.is_sorted());
    edges.pairs.iter().map(|pair| pair.map(|end| edges.names[end as usize].clone())).collect()
}

#[test]
fn edges() {
    let expected = [["Zoë", "b, c"], ["d", "Zoë"]];
    for text in [
        "from,to\nZoë,\"b, c\"\nd,Zoë\n",
        "\u{feff}From ; TO;;\r\n\r\n Zoe\u{308} ;b, c;;\r\n;;;\r\nd;Zoë",
        "Our network, March\nsource,to,from\nx,\"b, c\",Zoë\nx,Zoë,d\n",
        "Our network\n\nsource\ttarget\nZoë\tb, c\nd\tZoë\n",
        "sep=|\nweight|to|from\n1,5|b, c|Zoë\n2|Zoë|d\n",
        "Title,,\n,to_account,from_account\n0,\"b, c\",Zoë\n1,Zoë,d\n",
    ] {
        assert_eq!(pairs(text, PLAIN, None), expected, "{text}");
    }
    let latin = Dialect { encoding: Encoding::for_label(b"latin1"), ..Dialect::default() };
    assert_eq!(
        pairs(b"No;Payee;Payer\n1;b, c;Zo\xeb\n2;Zo\xeb;d\n", &latin, Some(["payer", "payee"])),
        expected
    );
    assert_eq!(pairs("\u{feff}from,to\nZoë,\"b, c\"\nd,Zoë\n", &latin, None), expected);
    let titled = read("a,b\n\nfrom,to\nc,d\n", |path| Edges::read(path, PLAIN, None)).unwrap();
    assert!(titled.remarks[0].contains("a,b"));
    let listed = Dialect { skip: vec![OddRow::Comment], ..headless() };
    assert_eq!(
        pairs("# nodes: 3, edges: 2\na b\n b   c \n", &listed, None),
        [["a", "b"], ["b", "c"]]
    );
    assert_eq!(pairs("a b {}\n", &listed, Some(["2", "1"])), [["b", "a"]]);
    assert!(pairs("from,to\n", PLAIN, None).is_empty());
    assert_eq!(Edges::differ_in_case(&["ANN", "Ann", "b"].map(String::from)), Some(["ANN", "Ann"]));
    for (text, cause) in [
        ("a,b\nc,d\n", "line 1: which two of the columns"),
        ("valid_from,valid_to,payer,payee\n1,2,a,b\n", "--columns"),
        ("a,b\nc,d\n\nfrom,to\ne,f\n", "line 1: which two of the columns"),
        ("id,from,goal\n1,a,b\n", "--columns"),
        ("from,to\n\n\na,b\n\nc\n", "line 6: this row has too few cells"),
        ("from,to\na,\n", "line 2: a name is missing"),
        ("from,to\na,b\n# ask Bob, he knows\n", "line 3: this could be a comment"),
        ("from,to\na,b\nfrom,to\n", "--skip repeated-headers"),
        ("from,to\na,b,c\n", "line 2: there are 3 cells"),
        ("from,to\na,\"b\nc,d\n", "line 2: a quotation mark"),
        ("from,to\na,\"b\nc,d\"\n", "line 2: a name runs over several lines"),
        ("x,y;z\na,b;c\n", "could separate"),
    ] {
        refuses(text, cause, |path| Edges::read(path, PLAIN, None));
    }
}

#[test]
fn rows_of_amounts_keep_their_numbers() {
    let column = |text: &str, dialect: &Dialect| {
        let amounts = read(text, |path| Amounts::read(path, dialect, "v", None))?;
        Ok(amounts.values.iter().map(|value| Amounts::to_text(value)).collect::<Vec<_>>().join(" "))
    };
    let skipping = OddRow::ALL.to_vec();
    let keeping = OddRow::ALL.to_vec();
    let skipping = &Dialect { skip: skipping, ..Dialect::default() };
    let keeping = &Dialect { keep: keeping, ..Dialect::default() };
    for (text, expected) in [
        ("k,v\na,1\n,\n,\nb,2\n,\n\n", "1 0 0 2"),
        ("k,v\n\na,1\n\nb,2\n", "1 2"),
        ("v\r\r\n1\r\r\n\"\"\r\r\n2\r\r\n\"\"\r\r\n\r\r\n", "1 0 2 0"),
        ("k,v\n\"# 2 pencils\",5\n", "5"),
    ] {
        assert_eq!(column(text, PLAIN).unwrap(), expected, "{text}");
    }
    for (text, cause, skipped, kept) in [
        ("v\n1\n\n\n2\n", "line 3: this blank line", "1 2", "1 0 0 2"),
        ("k,v\n# 2 pencils,5\nb,2\n", "line 2: this could be a comment", "2", "5 2"),
        ("k,v\na,1\nb\nc,3\n", "line 3: this row has too few", "1 3", "1 0 3"),
    ] {
        let refusal: Result<String> = column(text, PLAIN);
        assert!(refusal.unwrap_err().to_string().contains(cause), "{text}");
        assert_eq!(
            [skipping, keeping].map(|dialect| column(text, dialect).unwrap()),
            [skipped, kept]
        );
    }
    refuses("k,v\na,1\n\n\"b\nb\",2\nc,x\n", "line 6", |path| {
        Amounts::read(path, PLAIN, "v", None)
    });
}

#[test]
fn numbers() {
    let reader = |path: &Path| Numbers::read(path, PLAIN, 8, true);
    for text in ["0\n7\n7\n255\n", "\u{feff}Export 2024\r\nid\r\n\r\n\"0\",\r\n 007\r\n+7\r\n255.0"]
    {
        assert_eq!(read(text, reader).unwrap().values, [0, 7, 7, 255]);
    }
    for (text, cause) in [
        ("1\n\n3\n2\n", "line 4: 2 comes after 3"),
        ("256", "line 1: 256 does not fit in 8 bits"),
        (&"9".repeat(60), "does not fit"),
        ("-1", "line 1"),
        ("NaN\n1", "line 1"),
        ("ID7\n8", "line 1"),
        ("id\n\"\"\n8", "line 2: the cell is empty"),
        ("ID-7\n8", "line 1"),
        ("ID 7\n8", "line 1"),
        ("id\nmissing\n8", "line 2"),
        ("O1\n2", "line 1"),
        ("1.000", "not an unsigned integer"),
        ("1,2", "not an unsigned integer"),
        ("1\ntotal", "line 2"),
        ("id\n", "no numbers"),
        ("1\n\"\"\n2\n", "line 2"),
        ("1\n# 2\n", "line 2: this could be a comment"),
    ] {
        refuses(text, cause, reader);
    }
    assert!(read("id\nlost\n5\n", reader).unwrap().remarks[0].contains("lost"));
    assert_eq!(read("Our list\n\"\"\nid\n5\n", reader).unwrap().values, [5]);
    refuses("one\n2\n", "line 1", |path| Numbers::read(path, &headless(), 8, true));
}

#[test]
fn preferences() {
    let reader =
        |path: &Path| Preferences::read(path, PLAIN)?.choices_among(&["x", "y"].map(String::from));
    for text in [
        "name,1,2\nb,y,x\na,x\nc\n",
        "Wishes\nName;First;Second\nb;y;x\n\na;;x\nc;;\n",
        ",1,2\nb,y,x\na,x\nc\n",
        "```csv\nname,choices\nb,y,x\na,x\nc\n```",
    ] {
        assert_eq!(read(text, reader).unwrap(), [vec![0], vec![1, 0], vec![]]);
    }
    let names =
        |text, dialect| read(text, |path| Preferences::read(path, dialect)).unwrap().names();
    assert_eq!(names(",first\n7,x\n8,y\n", PLAIN), ["7", "8"]);
    assert_eq!(names("Wishes, May\n,name,first\n0,a,x\n", PLAIN), ["a"]);
    assert_eq!(names("a,x\nb,y\n", &headless()), ["a", "b"]);
    for (text, cause) in [
        ("name,1\na,x\nb,z\n", "line 3: the other side has nobody named z"),
        ("name,1\na,x\na,y\n", "line 3: a has a row already, in line 2"),
        ("name,1,2\na,x,x\n", "line 2: a chooses x twice"),
        ("a,x\nb,y\n", "line 1: this could be a header or data"),
        ("name,second,first\na,x,y\n", "line 1: the choices have to stand in their order"),
        ("name,1\n", "no names"),
        ("name,capacity,first\na,y,x\n", "line 1: some columns are not headed as choices"),
        ("choice1,choice2,proposer\nx,y,a\n", "line 1: the names have to come first"),
        ("first,name\nx,a\n", "line 1: the names have to come first"),
    ] {
        refuses(text, cause, reader);
    }
}
