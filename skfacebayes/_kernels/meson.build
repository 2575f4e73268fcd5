cc = meson.get_compiler('c')
is_msvc = cc.get_id() == 'msvc'
flag_prefix = cc.get_id() == 'clang-cl' ? '/clang:' : ''

# The compiler flags of each instruction set. __init__.py selects one on import.
instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'aarch64'
  instruction_sets += {'dotprod': is_msvc ? [] : ['-march=armv8.2-a+dotprod']}
elif host_machine.cpu_family() == 'x86_64' and is_msvc
  instruction_sets += {'avx2': ['/arch:AVX2'], 'avx512': ['/arch:AVX512']}
  if cc.version().version_compare('>=19.30')
    instruction_sets += {'avxvnni': ['/arch:AVX2']}
  endif
elif host_machine.cpu_family() == 'x86_64'
  instruction_sets = {'baseline': ['-mssse3']}
  # On Windows, GCC spills AVX vectors to a misaligned stack (GCC bug 54412).
  if cc.get_id() != 'gcc' or host_machine.system() not in ['windows', 'cygwin']
    # Without these, GCC copies arrays of vectors in halves, which stalls the next load.
    avx2 = ['-mavx2'] + cc.get_supported_arguments('-mmove-max=256', '-mstore-max=256')
    instruction_sets += {
      'avx2': avx2,
      'avxvnni': avx2 + ['-mavxvnni'],
      'avx512': [
        '-mavx512f', '-mavx512bw', '-mavx512vl', '-mavx512vnni',
        '-mprefer-vector-width=512',
      ],
    }
  endif
endif

common_flags = []
foreach flag : is_msvc ? [] : [
  '-ffp-contract=off',  # fused multiply-adds would round differently in each build
  '-fwrapv',
  '-fno-math-errno',
  '-fno-trapping-math',
  '-fno-loop-unroll-and-jam',  # it turns the loops over lanes into scalar code
]
  common_flags += cc.get_supported_arguments(flag_prefix + flag)
endforeach

extension_options = {
  'dependencies': cc.find_library('m', required: false),
  'install': true,
  'subdir': 'skfacebayes/_kernels',
}

py.extension_module('kernels', 'kernels.pyx', c_args: common_flags, kwargs: extension_options)
py.extension_module('_cpu', '_cpu.pyx', kwargs: extension_options)

# Each of these is translated to C once, and compiled under one name for each set.
foreach module : ['_simd', '_gemm']
  source = custom_target(
    input: module + '.pyx',
    output: module + '.c',
    depfile: module + '.c.dep',
    command: [
      meson.get_compiler('cython').cmd_array(), cython_flags, '--depfile',
      '@INPUT@', '-o', '@OUTPUT@',
    ],
  )
  foreach name, set_flags : instruction_sets
    flags = []
    foreach flag : set_flags
      flags += flag_prefix + flag
    endforeach
    extends_gemm_only = name in ['avxvnni', 'dotprod']
    if (module == '_gemm' or not extends_gemm_only) and cc.has_multi_arguments(flags)
      if extends_gemm_only or name == 'avx512'
        flags += '-DUSE_DOT_PRODUCT'
      endif
      py.extension_module(
        f'@module@_@name@',
        source,
        c_args: common_flags + flags + f'-DPyInit_@module@=PyInit_@module@_@name@',
        kwargs: extension_options,
      )
    endif
  endforeach
endforeach

py.install_sources('__init__.py', '_cpu.pyi', 'kernels.pyi', subdir: 'skfacebayes/_kernels')
