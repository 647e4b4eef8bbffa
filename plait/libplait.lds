/* libplait.so exports namespace plait and the C API alone.
   The patterns are mangled names, because a demangled
   template function starts with its return type. */
{
  global:
    _ZN5plait*; _ZN[KRO]5plait*; _ZNK[RO]5plait*;      /* functions and variables */
    _ZT[ISVTHW]N5plait*;                               /* type info, vtables, thread-locals */
    _ZThn*_N5plait*; _ZThn*_NK5plait*;                 /* thunks */
    _ZTv0_n*_N5plait*; _ZTv0_n*_NK5plait*;
    _ZZN5plait*; _ZZNK5plait*;                         /* statics of inline functions */
    _ZGVN5plait*; _ZGVZN5plait*; _ZGVZNK5plait*;       /* their guards */
    plait_*;
  local:
    *;
};
