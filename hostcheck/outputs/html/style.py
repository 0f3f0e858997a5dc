"""The pages' style sheet. A class that names a state sets --tone and --tint, and whatever carries it uses them."""

STYLE = """
:root {
  color-scheme: light dark;
  --page: #f5f6f8; --card: #fff; --text: #1b2129; --quiet: #59636f; --line: #d3d8df; --wire: #929ca8;
  --ok: #17753a; --info: #0b62c4; --warning: #935400; --critical: #c4212f;
  --ok-tint: #dff3e4; --info-tint: #e0eefd; --warning-tint: #fff0cc; --critical-tint: #fde4e4;
  --calm: #a9d8b5; --amber: #eb9b00; --gpu: #6f55c9; --nic: #0f8390;
}
@media screen and (prefers-color-scheme: dark) {
  :root {
    --page: #11151a; --card: #1a2027; --text: #e4e9ef; --quiet: #9ba6b3; --line: #343d48; --wire: #66717e;
    --ok: #62cf83; --info: #74b5ff; --warning: #f0b84d; --critical: #ff858c;
    --ok-tint: #16301f; --info-tint: #162a42; --warning-tint: #3a2d11; --critical-tint: #421d21;
    --calm: #265236; --gpu: #a793f2; --nic: #4cc1cd;
  }
}
.ok, .pass { --tone: var(--ok); --tint: var(--ok-tint); }
.info { --tone: var(--info); --tint: var(--info-tint); }
.warning, .skipped { --tone: var(--warning); --tint: var(--warning-tint); }
.critical, .fail, .broken { --tone: var(--critical); --tint: var(--critical-tint); }
.partial { --tone: var(--text); --tint: var(--line); }
.missing, .unknown, .not-applicable { --tone: var(--quiet); --tint: transparent; }

* { box-sizing: border-box; print-color-adjust: exact; }
body {
  max-width: 72rem; margin: 0 auto; padding: 1.25rem 1rem; background: var(--page); color: var(--text);
  font: 15px/1.45 system-ui, sans-serif; overflow-wrap: anywhere;
}
h1 { margin: 0 0 .3rem; font-size: 1.7rem; }
h2 { margin: 1.8rem 0 .6rem; font-size: 1.15rem; }
h3 { margin: .35rem 0; font-size: 1rem; }
p { margin: .25rem 0; }
code, pre { font: .88em/1.5 ui-monospace, monospace; }
pre { margin: .4rem 0 0; padding: .55rem .7rem; border-radius: 6px; background: var(--page); white-space: pre-wrap; }
summary { cursor: pointer; }
main > details { margin-top: 1.5rem; }
section > details, section > p, details > dl, details > .scroll { margin: .5rem 0; }
.quiet, small, dt { color: var(--quiet); font-weight: 400; }
.tally { font-weight: 600; }
.pass, .fail, .skipped, .not-applicable { color: var(--tone); white-space: nowrap; }

/* The verdict and the findings */
header, article, .numa, .scroll, dl { border: 1px solid var(--line); border-radius: 8px; background: var(--card); }
header { padding: .9rem 1.1rem; border-top: 5px solid var(--tone); }
article { margin: .6rem 0; padding: .65rem 1rem .8rem; border-left: 5px solid var(--tone); }
article:target { outline: 2px solid var(--tone); }
.evidence { margin: .3rem 0 .5rem; padding-left: 1.2rem; color: var(--quiet); font-size: .92em; }
.badge {
  padding: .15em .6em; border-radius: 1em; background: var(--tint); color: var(--tone);
  font-size: .78rem; font-weight: 700; text-transform: uppercase; white-space: nowrap;
}
h1 .badge { font-size: 1rem; vertical-align: .25em; }

/* Tables and lists of facts */
.scroll { overflow-x: auto; }
table { width: 100%; border-collapse: collapse; font-size: .92em; overflow-wrap: break-word; }
th, td { padding: .35rem .7rem; text-align: left; vertical-align: top; font-weight: 400; }
thead th { color: var(--quiet); vertical-align: bottom; }
tbody tr { border-top: 1px solid var(--line); }
th code { white-space: nowrap; }
.halves th { width: 45%; }
.names { max-height: 10rem; overflow-y: auto; color: var(--quiet); }
dl {
  display: grid; grid-template-columns: repeat(auto-fill, minmax(13rem, 1fr));
  gap: .5rem 1rem; margin: 0; padding: .8rem 1rem;
}
dt { font-size: .82em; }
dd { margin: 0; }

/* The topology: a tree below each PCIe root */
.numa { margin: .6rem 0; padding: .4rem 1rem 1rem; }
.numa ul { margin: 0; padding: 0; list-style: none; }
.roots { display: grid; grid-template-columns: repeat(auto-fit, minmax(15rem, 1fr)); gap: .8rem 1rem; }
.roots ul { margin-left: .5rem; }
.roots ul li { position: relative; padding: .35rem 0 0 .75rem; border-left: 2px solid var(--wire); }
.roots ul li:last-child { border-color: transparent; }
.roots ul li::before {
  content: ""; position: absolute; top: 0; left: -2px; width: calc(.75rem + 2px); height: 1.25rem;
  border: solid var(--wire); border-width: 0 0 2px 2px;
}
.box { padding: .2rem .5rem; border: 1px solid var(--wire); border-radius: 5px; font-size: .88em; }
.box small { display: block; line-height: 1.3; }
.box .link { float: right; margin-left: .4rem; color: var(--quiet); font-size: .88em; }
.box.root { background: var(--page); }
.box.gpu { border-color: var(--gpu); box-shadow: inset 3px 0 var(--gpu); }
.box.nic { border-color: var(--nic); box-shadow: inset 3px 0 var(--nic); }
.box.spare { border: 1px dashed var(--wire); box-shadow: none; color: var(--quiet); }
.box.warning, .box.critical { border-color: var(--tone); background: var(--tint); box-shadow: 0 0 0 1px var(--tone); }
.fault { display: block; color: var(--tone); font-size: .92em; font-weight: 600; }

/* The lossless chain */
.chain th, .chain td { padding: .3rem .35rem; text-align: center; white-space: nowrap; }
.chain th:first-child { padding-left: .7rem; text-align: left; }
.step { display: block; padding: .05rem .5rem; border-radius: 1em; background: var(--page); }
.step.broken { background: var(--tint); color: var(--tone); font-weight: 700; outline: 1px solid var(--tone); }
.step.unknown { background: none; color: var(--quiet); outline: 1px dashed var(--wire); }

/* The probe's heat map */
.heat { display: block; padding: .1rem .5rem; border-radius: 4px; background: var(--tint); color: var(--tone); }
.heat:is(.warning, .critical) { font-weight: 700; outline: 1px solid var(--tone); }

/* A fleet */
a { color: var(--info); }
.rules :is(th, td) { padding-block: .2rem; }
.rules td:last-child { width: 100%; }
table .names { margin: 0; }
.names a { margin-right: .4em; }
.tiles { display: flex; flex-wrap: wrap; gap: 2px; --side: 14px; }
.tiles.small { gap: 1px; --side: 5px; }
.tiles > *, .legend span { width: var(--side, .8em); height: var(--side, .8em); background: var(--tone); }
:is(.tiles, .legend) .ok { background: var(--calm); }
:is(.tiles, .legend) .warning { background: var(--amber); }
:is(.tiles, .legend) .partial { background: var(--wire); }
:is(.tiles, .legend) .missing { background: none; box-shadow: inset 0 0 0 1px var(--tone); }
.tiles.named { gap: .3rem; --side: auto; }
.tiles.named > * { padding: .2rem .6rem; border-radius: 5px; background: var(--tint); color: var(--tone); }
.tiles.named :is(.warning, .critical) { font-weight: 700; }
.legend { display: flex; flex-wrap: wrap; gap: 0 1.2rem; margin-top: .4rem; color: var(--quiet); }
.legend [open] { width: 100%; }
.legend span { display: inline-block; margin-right: .3em; }
article > details { margin: .4rem 0; }
article > details > :not(summary) { margin-left: 1rem; }
.rule { color: var(--tone); font-weight: 700; }
.remark { margin-top: .5rem; font-weight: 600; }

@media print {
  body { max-width: none; padding: 0; background: none; font-size: 9.5pt; }
  article, tr, dl, .roots > li { break-inside: avoid; }
  h2, h3 { break-after: avoid; }
  .roots { grid-template-columns: repeat(3, 1fr); }
  .scroll, .names { max-height: none; overflow: visible; }
  :is(main, section) > details::details-content { content-visibility: visible; }
}
"""
