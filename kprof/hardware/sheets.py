"""What each GPU's maker states of it, and which GPU a driver's name means."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from kprof.errors import nearest

# GiB is what the driver lists, with ECC on where that is the default. `link` is the GB/s from one GPU to its
# peers, one way: NVLink or Infinity Fabric, and else PCIe. The types give TFLOP/s. Those are dense, so half
# of a figure "with sparsity", and accumulate in float32. `-` means that the GPU cannot multiply in that type.
_FIGURES = """
name                arch    SMs    GiB  GB/s  link  float32   tf32  float16  bfloat16     fp8    int8      fp4
t4                  sm_75    40     15   320    16      8.1      -       65         -       -     130        -
a10g                sm_86    80   22.5   600    32       35     35       70        70       -     140        -
a100                sm_80   108     80  2039   300     19.5    156      312       312       -     624        -
a100-40gb           sm_80   108     40  1555   300     19.5    156      312       312       -     624        -
a100-pcie           sm_80   108     80  1935    32     19.5    156      312       312       -     624        -
a100-pcie-40gb      sm_80   108     40  1555    32     19.5    156      312       312       -     624        -
l4                  sm_89    58   22.5   300    32     30.3     60      121       121     242     242        -
l40s                sm_89   142     45   864    32     91.6    183      362       362     733     733        -
h100                sm_90   132   79.6  3350   450       67    495      989       989    1979    1979        -
h100-pcie           sm_90   114   79.6  2000    64       51    378      756       756    1513    1513        -
h100-nvl            sm_90   132   93.6  3900    64       60    418      835       835    1671    1671        -
h200                sm_90   132  140.4  4800   450       67    495      989       989    1979    1979        -
h200-nvl            sm_90   132  140.4  4800    64       60    418      835       835    1671    1671        -
b200                sm_100  148    179  7700   900       75   1100     2250      2250    4500    4500     9000
gb200               sm_100  152    185  8000   900       80   1250     2500      2500    5000    5000    10000
b300                sm_103  148  268.6  7750   900       75   1100     2250      2250    4500     153    14000
gb300               sm_103  152  277.5  8000   900       80   1250     2500      2500    5000     165    15000
rtx3090             sm_86    82     24   936    32     35.6   35.6       71        71       -     284        -
rtx4090             sm_89   128     24  1008    32     82.6   82.6    165.2     165.2   330.3   660.6        -
rtx5090             sm_120  170   31.8  1792    64    104.8  104.8    209.5     209.5     419     838     1676
rtx-pro-6000        sm_120  188   95.6  1792    64      126  251.9    503.8     503.8  1007.6  1007.6   2015.2
rtx-pro-6000-server sm_120  188   95.6  1597    64      120    234      468       468     936     936     1871
dgx-spark           sm_121   48  119.7   273    25       31     62      125       125     250     250      500
mi250               gfx90a  104     64  1638   150     45.3      -      181       181       -     181        -
mi250x              gfx90a  110     64  1638   150     47.9      -    191.5     191.5       -   191.5        -
mi300x              gfx942  304    192  5300   448    163.4  653.7   1307.4    1307.4  2614.9  2614.9        -
mi325x              gfx942  304    256  6000   448    163.4  653.7   1307.4    1307.4  2614.9  2614.9        -
mi350x              gfx950  256    288  8000   538    144.2      -   2309.6    2309.6    4614    4614     9227
mi355x              gfx950  256    288  8000   538    157.3      -   2516.6    2516.6  5033.2  5033.2  10066.3
"""
# Its full name, and a pattern for what the driver calls it.
_NAMES = {
    "t4": ("T4", "(tesla )?t4"),
    "a10g": ("A10G", "a10g"),
    "a100": ("A100 80 GB SXM", r"a100 (sxm4? 80gb|pg5\d\d \d+)"),
    "a100-40gb": ("A100 40 GB SXM", r"a100 (sxm4? 40gb|pg5\d\d \d+)"),
    "a100-pcie": ("A100 80 GB PCIe", "a100 80gb pcie"),
    "a100-pcie-40gb": ("A100 40 GB PCIe", "a100 pcie 40gb"),
    "l4": ("L4", "l4"),
    "l40s": ("L40S", "l40s"),
    "h100": ("H100 SXM", "h100 (80gb hbm3|sxm5?( 80gb)?)"),
    "h100-pcie": ("H100 PCIe", "h100 pcie"),
    "h100-nvl": ("H100 NVL", "h100 nvl"),
    "h200": ("H200 SXM", "h200( sxm5?)?( 141gb)?"),
    "h200-nvl": ("H200 NVL", "h200 nvl"),
    "b200": ("B200", "b200"),
    "gb200": ("GB200", "gb200"),
    "b300": ("B300", "b300( sxm6.*)?"),
    "gb300": ("GB300", "gb300"),
    "rtx3090": ("RTX 3090", "rtx 3090"),
    "rtx4090": ("RTX 4090", "rtx 4090"),
    "rtx5090": ("RTX 5090", "rtx 5090"),
    "rtx-pro-6000": ("RTX PRO 6000 Workstation", "rtx pro 6000 blackwell workstation edition"),
    "rtx-pro-6000-server": ("RTX PRO 6000 Server", "rtx pro 6000 blackwell server edition"),
    "dgx-spark": ("DGX Spark", "gb10"),
    "mi250": ("MI250 (one die)", "mi210|mi250x?( mi250)?"),
    "mi250x": ("MI250X (one die)", "mi250x( mi250)?"),
    "mi300x": ("MI300X", "mi300x( vf| oam| hf)?"),
    "mi325x": ("MI325X", "mi325x( vf| oam)?"),
    "mi350x": ("MI350X", "mi350x( vf| oam)?"),
    "mi355x": ("MI355X", "mi355x( vf| oam)?"),
}
# What its figures were checked against, and those that were not found there. The makers' own documents were
# seen only as public repositories quote them, and memory and SMs as people's logs and notes give them.
# The repositories named are winston-zhang-orz/gpu-specs, lamonoai/gpumap and stas00/ml-engineering.
_SOURCES = {
    "t4": ("PyTorch Lightning's table, and others' tables", ""),
    "a10g": ("Baseten's comparison with the A10, and others' tables", "link, float32, tf32, int8"),
    "a100": ("NVIDIA's aiconfigurator, and PyTorch's table", ""),
    "a100-40gb": ("gpu-specs", ""),
    "a100-pcie": ("NVIDIA's aiconfigurator, and gpu-specs", ""),
    "a100-pcie-40gb": ("gpu-specs", ""),
    "l4": ("NVIDIA's aiconfigurator, and gpu-specs", ""),
    "l40s": ("NVIDIA's aiconfigurator, and gpu-specs", ""),
    "h100": ("NVIDIA's aiconfigurator, and PyTorch's table", ""),
    "h100-pcie": ("NVIDIA's aiconfigurator, and PyTorch Lightning's table", ""),
    "h100-nvl": ("NVIDIA H100 product page, as quoted; without the NVLink bridge", ""),
    "h200": ("NVIDIA's aiconfigurator, and ml-engineering", ""),
    "h200-nvl": ("gpumap; without the NVLink bridge", "float32, tf32, float16, bfloat16, fp8, int8"),
    "b200": ("NVIDIA's aiconfigurator, and ml-engineering", "float32, tf32"),
    "gb200": ("NVIDIA's aiconfigurator", "float32, tf32, int8"),
    "b300": ("NVIDIA's aiconfigurator", "float32, tf32, int8"),
    "gb300": ("NVIDIA's aiconfigurator", "float32, tf32, int8"),
    "rtx3090": ("PyTorch Lightning's table, and NVIDIA's GA102 white paper, as quoted", "SMs, link"),
    "rtx4090": ("NVIDIA's Ada white paper, as quoted, and gpumap", ""),
    "rtx5090": ("NVIDIA's RTX Blackwell white paper, as quoted, and gpumap", ""),
    "rtx-pro-6000": ("NVIDIA's RTX PRO Blackwell white paper, as quoted", "link, float32, tf32, int8"),
    "rtx-pro-6000-server": ("NVIDIA's aiconfigurator, and its data sheet, as quoted", "tf32, int8"),
    "dgx-spark": ("Its users' notes", "memory, link, float32, tf32, float16, bfloat16, fp8, int8, fp4"),
    "mi250": ("ROCm's table, and ml-engineering, halved", "link, float32"),
    "mi250x": ("ROCm's table, and ml-engineering, halved", "link, float32"),
    "mi300x": ("AMD Instinct MI300X data sheet, as in PyTorch's and ROCm's tables", ""),
    "mi325x": ("ROCm's table, and others' tables", "link, tf32, int8"),
    "mi350x": ("AMD Instinct MI350X data sheet, as in PyTorch's and ROCm's tables", "fp4"),
    "mi355x": ("ROCm's table, and AMD's brochure, as quoted", "float32, int8"),
}
_MAKERS = re.compile("^(nvidia |geforce |amd |instinct )+")
_UNNAMED = ("", "radeon graphics")  # Without AMD's list of PCI ids, ROCm gives every Instinct one of these.


@dataclass(frozen=True)
class Sheet:
    """A data sheet's rates are upper limits, which no kernel reaches."""

    name: str
    title: str
    architecture: str
    sms: int
    memory_bytes: int
    bytes_per_s: float
    link_bytes_per_s: float
    flops_per_s: Mapping[str, float]  # By type.
    driver_name: str
    source: str
    unconfirmed: tuple[str, ...]  # The figures that its source does not bear out, if any.

    @property
    def amd(self) -> bool:
        return self.architecture.startswith("gfx")

    @property
    def clock_hz(self) -> float:
        """The boost clock at which the float32 rate is stated. A lane does two FLOPs in a cycle."""
        lanes = 64 if self.architecture in ("sm_75", "sm_80") else 128
        return self.flops_per_s["float32"] / (2 * lanes * self.sms)


def _sheet(row: dict[str, str]) -> Sheet:
    name, architecture, sms, gib, bandwidth, link = map(
        row.pop, ("name", "arch", "SMs", "GiB", "GB/s", "link")
    )
    title, driver_name = _NAMES[name]
    source, unconfirmed = _SOURCES[name]
    return Sheet(
        name,
        title,
        architecture,
        sms=int(sms),
        memory_bytes=int(float(gib) * 2**30),
        bytes_per_s=float(bandwidth) * 1e9,
        link_bytes_per_s=float(link) * 1e9,
        flops_per_s={dtype: float(rate) * 1e12 for dtype, rate in row.items() if rate != "-"},
        driver_name=driver_name,
        source=source,
        unconfirmed=tuple(unconfirmed.split(", ")) if unconfirmed else (),
    )


_HEADER, *_ROWS = (line.split() for line in _FIGURES.strip().splitlines())
SHEETS = {row[0]: _sheet(dict(zip(_HEADER, row, strict=True))) for row in _ROWS}


def sheet_of(name: str, memory_bytes: int | None = None, sms: int | None = None) -> Sheet | None:
    """Of a device as torch or a trace describes it. None unless that fits exactly one GPU.

    A slice of a GPU (MIG, a partition) has its name and fewer SMs, so give all that is known.
    """
    words = _words(name)
    if words in _UNNAMED:
        named = [sheet for sheet in SHEETS.values() if sheet.amd and memory_bytes and sms]
    else:
        named = [sheet for sheet in SHEETS.values() if re.fullmatch(sheet.driver_name, words)]
    fitting = [
        sheet
        for sheet in named
        if (not sms or sms == sheet.sms)
        and (not memory_bytes or 0.9 < memory_bytes / sheet.memory_bytes < 1.1)
    ]
    return fitting[0] if len(fitting) == 1 else None


def sheet_name(written: str) -> str:
    """The key in `SHEETS`, however it is spelt: `RTX 4090`, `h100-sxm`, `NVIDIA H100 PCIe`."""
    names = {_letters(text): sheet.name for sheet in SHEETS.values() for text in (sheet.title, sheet.name)}
    names |= {"a10080gb": "a100", "a100sxm": "a100"}
    found = names.get(_letters(written)) or ((sheet := sheet_of(written)) and sheet.name)
    if not found:
        raise ValueError(f"'{written}' is not a GPU whose rates kprof knows. {nearest(written, SHEETS)}")
    return found


def _words(name: str) -> str:
    return _MAKERS.sub("", " ".join(re.findall("[a-z0-9]+", name.lower())))


def _letters(name: str) -> str:
    return _words(name).replace(" ", "")
